//! The things that FROM can name.

use super::locking::Manner;
use super::scalar::unify;
use super::{Binder, Frame, Visit, env::unknown_object, seek::KeyRange, select::Plan};
use crate::error::{Result, error, fail, unsupported};
use crate::sql::ast::{Expr, Name, Rows};
use crate::store::locks::{Locks, blocked};
use crate::store::server::Server;
use crate::store::table::{Column, KeyColumn, Nature};
use crate::store::tree::{Span, Tree};
use crate::types::{Kind, Value, value::values};
use std::sync::Arc;

/// Which rows are wanted, and where in the frame.
pub struct Request<'a> {
    pub base: usize,
    pub index: usize,
    pub ranges: &'a [KeyRange],
    pub backward: bool,
    /// For a catalog view: only this object matters.
    pub object: Option<i128>,
}

type Scan = Box<dyn Fn(&mut Frame, &Request, Visit) -> Result<bool>>;

pub struct Relation {
    /// A column's slot is the base plus its id.
    pub columns: Vec<Column>,
    /// How many slots it fills.
    pub width: usize,
    pub indexes: Vec<Vec<KeyColumn>>,
    /// Whether rows that tie in an ORDER BY must not be left in a helpful order.
    pub scrambles_ties: bool,
    /// The column that `Request::object` refers to.
    pub object_column: Option<usize>,
    /// A column of databases' names, and the server that can turn one into a `Request::object`.
    pub database_column: Option<(usize, Arc<Server>)>,
    /// For a catalog view: the column by which a seek avoids other objects' locks, and those locks.
    pub catalog_locks: Option<(usize, Locks)>,
    pub denied_columns: Vec<usize>,
    pub scan: Scan,
}

impl Request<'_> {
    /// Walks the ranges of a tree. `below` says whether an item's key is less than the given one.
    pub fn walk<T: Clone + Ord>(
        &self,
        tree: &Tree<T>,
        below: impl Fn(&T, &[u8]) -> bool,
        visit: &mut dyn FnMut(&T) -> Result<bool>,
    ) -> Result<bool> {
        for step in 0..self.ranges.len() {
            let range = &self.ranges[if self.backward { self.ranges.len() - 1 - step } else { step }];
            let span = Span {
                before: &|item| below(item, &range.start),
                after: &|item| !below(item, &range.end),
                backward: self.backward,
            };
            if !tree.walk(&span, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Visits a row of a relation whose column ids count from 1.
    pub fn offer(&self, row: &[Value], frame: &mut Frame, visit: Visit) -> Result<bool> {
        frame[self.base + 1..][..row.len()].clone_from_slice(row);
        visit(frame)
    }

    pub fn offer_all(&self, rows: &[Vec<Value>], frame: &mut Frame, visit: Visit) -> Result<bool> {
        rows.iter().try_fold(true, |more, row| Ok(more && self.offer(row, frame, visit)?))
    }
}

impl Relation {
    pub fn new(columns: Vec<Column>, scan: impl Fn(&mut Frame, &Request, Visit) -> Result<bool> + 'static) -> Self {
        Self {
            width: columns.len() + 1,
            columns,
            indexes: Vec::new(),
            scrambles_ties: false,
            object_column: None,
            database_column: None,
            catalog_locks: None,
            denied_columns: Vec::new(),
            scan: Box::new(scan),
        }
    }

    fn derived(plan: Plan) -> Self {
        Self::new(plan.columns, move |frame, request, visit| {
            (plan.run)(frame, &mut |frame, row| request.offer(row, frame, visit))
        })
    }
}

impl Binder<'_> {
    pub(super) fn relation(&mut self, rows: &Rows) -> Result<Relation> {
        match rows {
            // Only a trigger has tables among its variables whose names lack an `@`.
            Rows::Named(name) if name.0.len() == 1 && self.variables.table(name.last()).is_ok() => {
                self.relation(&Rows::Variable(name.last().into()))
            }
            Rows::Named(name) => self.named(name),
            Rows::Variable(name) => {
                let table = self.variables.table(name)?;
                Ok(Relation::new(table.columns.clone(), move |frame, request, visit| {
                    request.offer_all(&table.rows, frame, visit)
                }))
            }
            Rows::Derived(query) => Ok(Relation::derived(self.query(query)?)),
            Rows::Values(rows) => self.constructed(rows),
            Rows::Function(name, arguments)
                if self.env.catalog.compatibility_level >= 160
                    && name.0.len() == 1
                    && name.last().eq_ignore_ascii_case("GENERATE_SERIES") =>
            {
                self.series(arguments)
            }
            Rows::Function(name, arguments) => self.change_function(name, arguments),
            Rows::ChangeTable(name, version) => self.tracked_changes(name, version),
        }
    }

    fn named(&mut self, name: &Name) -> Result<Relation> {
        let env = self.env.clone();
        if let Some(number) = env.database.next_read_error(name.last()) {
            fail!(number, "The read of '{name}' was made to fail.");
        }
        if env.catalog.same_name(name.schema(), "sys") {
            return self.locked_catalog_view(name);
        }
        if name.schema().eq_ignore_ascii_case("INFORMATION_SCHEMA") {
            return Err(unsupported(name));
        }
        env.check_local(name)?;
        env.globals.locks.check_name(name)?;
        let object = env.object(name).ok_or_else(|| unknown_object(name))?;
        let mut relation = match &object.nature {
            Nature::Function => fail!(216, "Parameters were not supplied for the function '{name}'."),
            Nature::Table if object.shipped => self.cdc_table(object)?,
            Nature::Table => {
                let stored = self.stored(object);
                self.apply_masks(stored, object)?
            }
            Nature::View(query, _) => {
                let outer = (std::mem::take(&mut self.scopes), std::mem::replace(&mut self.in_view, true));
                let mut plan = self.query(query)?;
                (self.scopes, self.in_view) = outer;
                plan.columns
                    .iter_mut()
                    .zip(&object.columns)
                    .for_each(|(column, declared)| column.name = declared.name.clone());
                Relation::derived(plan)
            }
        };
        if !self.in_view && !env.is_sysadmin() {
            let ids = object.columns.iter().map(|column| column.id);
            relation.denied_columns = ids.filter(|id| !env.allows("SELECT", Some(object), Some(*id))).collect();
            if relation.denied_columns.len() == object.columns.len() {
                return Err(env.denied("SELECT", object));
            }
        }
        Ok(relation)
    }

    fn constructed(&mut self, rows: &[Vec<Expr>]) -> Result<Relation> {
        let (mut columns, mut cells, count) = (Vec::new(), Vec::new(), rows.len());
        for at in 0..rows[0].len() {
            let mut scalars = rows.iter().map(|row| self.scalar(&row[at])).collect::<Result<Vec<_>>>()?;
            if scalars.iter().any(|scalar| scalar.ty.kind != Kind::Null) {
                scalars = unify(scalars)?.2;
            }
            columns.push(Column::new(at + 1, "", scalars[0].ty, true));
            cells.push(scalars);
        }
        Ok(Relation::new(columns, move |frame, request, visit| {
            let rows = (0..count).map(|row| cells.iter().map(|column| (column[row].eval)(frame)).collect());
            request.offer_all(&rows.collect::<Result<Vec<_>>>()?, frame, visit)
        }))
    }

    fn series(&mut self, arguments: &[Expr]) -> Result<Relation> {
        let arguments = self.scalars(arguments)?;
        if !(2..=3).contains(&arguments.len())
            || arguments.iter().any(|argument| !argument.ty.kind.is_exact() || argument.ty.kind != arguments[0].ty.kind)
        {
            fail!(
                5373,
                "All the input parameters should be of the same type. Supported types are tinyint, smallint, int, bigint, decimal and numeric."
            );
        }
        let (ty, _, arguments) = unify(arguments)?;
        Ok(Relation::new(vec![Column::new(1, "value", ty, false)], move |frame, request, visit| {
            let numbers = arguments.iter().map(|argument| (argument.eval)(frame)).collect::<Result<Vec<_>>>()?;
            let (start, stop, one) = (numbers[0].int(), numbers[1].int(), crate::types::number::power(ty.scale));
            let step = numbers.get(2).map_or(if start <= stop { one } else { -one }, Value::int);
            if numbers.iter().any(Value::is_null) || (stop - start).signum() * step.signum() < 0 {
                return Ok(true);
            }
            let steps = (stop - start).checked_div(step).ok_or_else(|| {
                error(4199, "Argument value 0 is invalid for argument 3 of generate_series function.")
            })?;
            for at in 0..=steps {
                if !request.offer(&[Value::Int(start + at * step)], frame, visit)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }))
    }

    fn tracked_changes(&mut self, name: &Name, version: &Expr) -> Result<Relation> {
        self.env.globals.locks.check_name(name)?;
        let (table, version) = (self.env.table(name)?.clone(), self.scalar(version)?.coerce(crate::types::BIGINT)?);
        let (Some(tracking), Some(key)) = (table.tracking.clone(), table.primary_key()) else {
            fail!(22105, "Change tracking is not enabled on table '{name}'.")
        };
        self.env.require("VIEW CHANGE TRACKING", &table)?;
        if self.env.on_secondary {
            fail!(
                22117,
                "For databases that are members of a secondary availability replica, change tracking is not supported."
            );
        }
        if self.manner() == Manner::Wait && self.env.globals.locks.uncommitted(table.id).is_some() {
            return blocked();
        }
        self.tracked_tables.push(table.id);
        let newest_spelling = self.env.database.settings().newest_spelling;
        let mut columns = Column::list(
            "SYS_CHANGE_VERSION bigint, SYS_CHANGE_CREATION_VERSION bigint, SYS_CHANGE_OPERATION nchar(1), \
             SYS_CHANGE_COLUMNS varbinary(4100), SYS_CHANGE_CONTEXT varbinary(128)",
            self.env.catalog.collation,
        );
        let keys: Vec<_> = table.columns.iter().filter(|column| key.has_key(column.id)).cloned().collect();
        columns.extend(keys.iter().zip(6..).map(|(column, id)| Column { id, ..column.clone() }));
        Ok(Relation::new(columns, move |frame, request, visit| {
            let rows =
                tracking.net_since((version.eval)(frame)?.int() as i64, newest_spelling)?.into_iter().map(|event| {
                    let (mut row, source) = (
                        values![event.version, event.creation_version, event.operation, Value::Null, Value::Null],
                        event.row.unpack(table.width),
                    );
                    row.extend(keys.iter().map(|key| source[key.id].clone()));
                    row
                });
            request.offer_all(&rows.collect::<Vec<_>>(), frame, visit)
        }))
    }
}
