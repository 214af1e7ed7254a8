//! FROM and WHERE: nested loops in the order written, each through an index or a hash if it can.

use super::condition::{Condition, all_hold};
use super::relation::{Relation, Request};
use super::seek::{Bounds, everything};
use super::{Binder, Field, Frame, Scope, Visit, scalar::Scalar};
use crate::error::{Result, fail};
use crate::sql::ast::{Comparison, Expr, Merge, Rows, Source, Target};
use crate::store::table::KeyColumn;
use crate::types::{INT, Value, order};
use std::cell::{OnceCell, RefCell};
use std::{cmp::Reverse, collections::HashMap, ops::Range};

type Buckets = HashMap<Vec<u8>, Vec<Vec<Value>>>;

/// A key, and the only row that has it.
type Found = (Value, Vec<Value>);

enum Access {
    Whole,
    Seek(Bounds),
    /// A join on a whole key. Neighbouring outer rows often ask for the same one.
    Lookup(Scalar, RefCell<Option<Found>>),
    Object(Scalar),
    Hash(KeyColumn, Scalar, OnceCell<Result<Buckets>>),
}

struct Level {
    relation: Relation,
    slots: Range<usize>,
    outer: bool,
    correlated: bool,
    /// Decide whether a row matches.
    matching: Vec<Condition>,
    /// From WHERE, tested after an outer join has filled in its NULLs.
    afterwards: Vec<Condition>,
    access: Access,
    /// Of a catalog view, the one object that is sought.
    sought: Option<Scalar>,
    index: usize,
    backward: bool,
}

pub struct Join {
    /// Those that need none of the sources.
    gates: Vec<Condition>,
    levels: Vec<Level>,
}

fn changed(table: &Target, on: Option<&Expr>) -> Source {
    Source {
        rows: Rows::Named(table.name.clone()),
        alias: table.alias.clone(),
        column_aliases: Vec::new(),
        hints: Vec::new(),
        outer: on.is_some(),
        apply: false,
        on: on.cloned(),
    }
}

impl Binder<'_> {
    /// Opens a scope with the sources' columns in it.
    pub(super) fn join(&mut self, sources: &[Source], filter: Option<&Expr>) -> Result<Join> {
        self.scopes.push(Scope::default());
        let first_slot = self.slots;
        let mut join =
            Join { gates: Vec::new(), levels: sources.iter().map(|source| self.level(source)).collect::<Result<_>>()? };
        for condition in self.conjuncts(filter)? {
            let needed = join.levels.iter().take_while(|level| level.slots.start < condition.reach).count();
            match join.levels[..needed].last_mut().filter(|_| condition.reach > first_slot) {
                None => join.gates.push(condition),
                Some(level) if level.outer => level.afterwards.push(condition),
                Some(level) => level.matching.push(condition),
            }
        }
        Ok(join)
    }

    /// The rows that an UPDATE or DELETE changes. They fill the start of the frame.
    pub fn target_rows(&mut self, table: &Target, filter: Option<&Expr>) -> Result<Join> {
        let mut join = self.join(&[changed(table, None)], filter)?;
        join.choose_access(&[]);
        Ok(join)
    }

    /// Each row of a MERGE's source with its matches, and the slots of those. The first is NULL where there is none.
    pub fn merge_rows(&mut self, merge: &Merge) -> Result<(Join, Range<usize>)> {
        let mut join = self.join(&[merge.using.clone(), changed(&merge.table, Some(&merge.on))], None)?;
        join.choose_access(&[]);
        let slots = join.levels[1].slots.clone();
        Ok((join, slots))
    }

    /// Binds something that cannot see the columns in these slots.
    pub fn without<T>(&mut self, slots: &Range<usize>, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let hidden: Vec<Field> = self.scope().fields.extract_if(.., |field| slots.contains(&field.slot)).collect();
        let bound = bind(self);
        self.scope().fields.extend(hidden);
        bound
    }

    fn level(&mut self, source: &Source) -> Result<Level> {
        let hidden = if source.apply { Vec::new() } else { std::mem::take(&mut self.scope().fields) };
        self.hints.clone_from(&source.hints);
        let (mut relation, reach) = self.reaching(|binder| binder.nested(|binder| binder.relation(&source.rows)))?;
        self.scope().fields.extend(hidden);
        let qualifier = match (&source.alias, &source.rows) {
            (Some(alias), _) => alias.as_str(),
            (None, Rows::Named(name) | Rows::Function(name, _)) => name.last(),
            _ => "",
        };
        if !source.column_aliases.is_empty() && source.column_aliases.len() != relation.columns.len() {
            fail!(8158, "'{qualifier}' has a different number of columns than were specified in the column list.");
        }
        relation.columns.iter_mut().zip(&source.column_aliases).for_each(|(column, alias)| column.name = alias.clone());
        if matches!(source.rows, Rows::Derived(_) | Rows::Values(_)) {
            for (at, column) in relation.columns.iter().enumerate() {
                if column.name.is_empty() {
                    fail!(8155, "No column name was specified for column {} of '{qualifier}'.", at + 1);
                } else if relation.columns[..at]
                    .iter()
                    .any(|earlier| self.env.catalog.same_name(&earlier.name, &column.name))
                {
                    fail!(8156, "The column '{}' was specified multiple times for '{qualifier}'.", column.name);
                }
            }
        }
        let base = self.allocate(relation.width);
        self.scope().fields.extend(relation.columns.iter().map(|column| Field {
            nullable: column.nullable || source.outer,
            denied: relation.denied_columns.contains(&column.id),
            ..Field::new(qualifier, column, base)
        }));
        Ok(Level {
            slots: base..base + relation.width,
            relation,
            outer: source.outer,
            correlated: reach > 0,
            matching: self.conjuncts(source.on.as_ref())?,
            afterwards: Vec::new(),
            access: Access::Whole,
            sought: None,
            index: 0,
            backward: false,
        })
    }
}

impl Join {
    /// `order` holds the slot, if it is a bare column, and the direction of each sort key.
    /// Returns how many leading keys the rows will be in order of, or None if no sort is needed.
    pub(super) fn choose_access(&mut self, order: &[(Option<usize>, bool)]) -> Option<usize> {
        let mut unsorted = Some(0);
        for (at, level) in self.levels.iter_mut().enumerate() {
            let sorted = level.choose_access(if at == 0 { order } else { &[] });
            if at == 0 {
                unsorted = Some(sorted).filter(|sorted| *sorted < order.len() || level.relation.scrambles_ties);
            }
        }
        unsorted
    }

    pub fn run(&self, frame: &mut Frame, visit: Visit) -> Result<bool> {
        if all_hold(&self.gates, frame)? { descend(&self.levels, frame, visit) } else { Ok(true) }
    }
}

fn descend(levels: &[Level], frame: &mut Frame, visit: Visit) -> Result<bool> {
    let Some((level, inner)) = levels.split_first() else { return visit(frame) };
    let mut onward = |frame: &mut Frame| Ok(!all_hold(&level.afterwards, frame)? || descend(inner, frame, visit)?);
    let mut matched = false;
    let more = level.scan(frame, &mut |frame| {
        let matches = all_hold(&level.matching, frame)?;
        matched |= matches;
        if matches { onward(frame) } else { Ok(true) }
    })?;
    if matched || !level.outer {
        return Ok(more);
    }
    frame[level.slots.clone()].fill(Value::Null);
    onward(frame)
}

impl Level {
    /// Returns how many leading keys of `order` its rows will follow.
    fn choose_access(&mut self, order: &[(Option<usize>, bool)]) -> usize {
        let (bounds, base) =
            (Bounds::All(self.matching.iter().map(|condition| condition.bounds.clone()).collect()), self.slots.start);
        let assess = |(at, keys): (usize, &Vec<KeyColumn>)| {
            let fixed = keys.iter().take_while(|key| bounds.equality(key.id, base).is_some()).count();
            let follows = |skipped: usize, backward: bool| {
                let pairs = keys[skipped..].iter().zip(order);
                (
                    pairs
                        .take_while(|(key, wanted)| **wanted == (Some(base + key.id), key.descending != backward))
                        .count(),
                    Reverse(backward),
                )
            };
            let (sorted, Reverse(backward)) =
                (0..=fixed).flat_map(|skipped| [follows(skipped, false), follows(skipped, true)]).max()?;
            let narrowed = keys.first().is_some_and(|key| bounds.narrows(key.id, base));
            Some((narrowed && fixed == keys.len(), narrowed, sorted, fixed, Reverse(at), backward))
        };
        let (_, narrowed, sorted, _, Reverse(index), backward) =
            self.relation.indexes.iter().enumerate().filter_map(assess).max().unwrap_or_default();
        (self.index, self.backward) = (index, backward);
        let object = self
            .relation
            .object_column
            .and_then(|column| bounds.equality(column, base))
            .filter(|value| value.ty.kind.is_integer())
            .cloned()
            .or_else(|| self.named_database(&bounds));
        self.sought =
            self.relation.catalog_locks.as_ref().and_then(|(column, _)| bounds.equality(*column, base)).cloned();
        let joined = |column| {
            Some((
                KeyColumn::from(column),
                bounds.equality(KeyColumn::from(column).id, base).filter(|value| value.reach > 0)?,
            ))
        };
        let lookup = match self.relation.indexes.get(index).map(Vec::as_slice) {
            Some([key]) if !self.correlated => bounds.equality(key.id, base).filter(|value| value.reach > 0),
            _ => None,
        };
        self.access = match (object, self.relation.columns.iter().find_map(joined)) {
            _ if narrowed => lookup
                .map_or_else(|| Access::Seek(bounds.clone()), |key| Access::Lookup(key.clone(), RefCell::default())),
            (Some(object), _) => Access::Object(object),
            (None, Some((column, value))) if !self.correlated => Access::Hash(column, value.clone(), OnceCell::new()),
            _ => Access::Whole,
        };
        sorted
    }

    /// The id of the one database whose name is asked for, or 0.
    fn named_database(&self, bounds: &Bounds) -> Option<Scalar> {
        let (column, server) = self.relation.database_column.clone()?;
        let name = bounds.equality(column, self.slots.start).filter(|name| name.ty.kind.has_collation())?.clone();
        Some(Scalar::new(INT, move |frame| {
            let value = Some((name.eval)(frame)?).filter(|value| !value.is_null());
            Ok(value.and_then(|value| server.database(&name.ty.string(&value))).map_or(0, |it| it.id).into())
        }))
    }

    fn scan(&self, frame: &mut Frame, visit: Visit) -> Result<bool> {
        if let Some((_, locks)) = &self.relation.catalog_locks {
            locks.check_object(self.sought.as_ref().map(|id| (id.eval)(frame)).transpose()?.map(|id| id.int()))?;
        }
        let (base, scan) = (self.slots.start, &self.relation.scan);
        let whole = Request { base, index: self.index, ranges: &[everything()], backward: self.backward, object: None };
        match &self.access {
            Access::Whole => scan(frame, &whole, visit),
            Access::Seek(bounds) => {
                let ranges = bounds.ranges(&self.relation.indexes[self.index], base, frame)?;
                scan(frame, &Request { ranges: &ranges, ..whole }, visit)
            }
            Access::Lookup(value, last) => {
                let (key, columns) = ((value.eval)(frame)?, &self.relation.indexes[self.index]);
                if let Some((_, row)) = last.borrow().as_ref().filter(|found| found.0.identical(&key)) {
                    frame[self.slots.clone()].clone_from_slice(row);
                    return visit(frame);
                }
                let equal = Bounds::Compare(base + columns[0].id, Comparison::Equal, value.clone());
                let (ranges, mut count, mut row) = (equal.ranges(columns, base, frame)?, 0, Vec::new());
                let more = scan(frame, &Request { ranges: &ranges, ..whole }, &mut |frame| {
                    count += 1;
                    row = frame[self.slots.clone()].to_vec();
                    visit(frame)
                })?;
                last.replace((more && count == 1).then_some((key, row)));
                Ok(more)
            }
            Access::Object(id) => {
                let object = Some((id.eval)(frame)?.int());
                scan(frame, &Request { object, ..whole }, visit)
            }
            Access::Hash(column, value, buckets) => {
                let buckets = buckets.get_or_init(|| {
                    let mut buckets = Buckets::new();
                    scan(frame, &whole, &mut |frame| {
                        let bucket = buckets.entry(order::key(&frame[base + column.id], column.ty, false)).or_default();
                        bucket.push(frame[self.slots.clone()].to_vec());
                        Ok(true)
                    })?;
                    Ok(buckets)
                });
                let key = order::key(&(value.eval)(frame)?, value.ty, false);
                let mut rows = buckets.as_ref().map_err(Clone::clone)?.get(&key).into_iter().flatten();
                rows.try_fold(true, |more, row| {
                    frame[self.slots.clone()].clone_from_slice(row);
                    Ok(more && visit(frame)?)
                })
            }
        }
    }
}
