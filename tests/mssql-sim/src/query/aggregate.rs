//! GROUP BY and aggregate functions.

use super::{Binder, Field, Frame, VOLATILE, Visit, join::Join, scalar::Scalar};
use crate::error::{Result, error, fail};
use crate::sql::ast::Expr;
use crate::types::{BIGINT, INT, Kind, Type, Value, number, order};
use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Min,
    Max,
    Sum,
    Average,
    Checksum,
}

struct Aggregate {
    function: Function,
    argument: Scalar,
    distinct: bool,
    ty: Type,
    slot: usize,
}

#[derive(Default)]
struct Accumulator {
    value: Value,
    count: i64,
    seen: HashSet<Vec<u8>>,
}

#[derive(Default)]
pub struct Grouping {
    keys: Vec<(Expr, Scalar)>,
    aggregates: Vec<Aggregate>,
    /// A column that was read outside any key or aggregate.
    ungrouped: Option<String>,
}

impl Grouping {
    pub(super) fn note_read(&mut self, field: &Field) {
        if !self.keys.iter().any(|(_, key)| key.slot == Some(field.slot)) {
            self.ungrouped.get_or_insert_with(|| field.name.clone());
        }
    }

    /// None if the query turned out not to be grouped.
    pub fn finish(self) -> Result<Option<Self>> {
        match &self.ungrouped {
            _ if self.keys.is_empty() && self.aggregates.is_empty() => Ok(None),
            Some(name) => fail!(
                8120,
                "Column '{name}' is invalid in the select list because it is not contained in either an aggregate function or the GROUP BY clause."
            ),
            None => Ok(Some(self)),
        }
    }

    /// Visits each group as its first row, with the aggregates' slots filled.
    pub fn run(&self, join: &Join, frame: &mut Frame, visit: Visit) -> Result<bool> {
        let start = |frame: &Frame| {
            (frame.to_vec(), self.aggregates.iter().map(|_| Accumulator::default()).collect::<Vec<_>>())
        };
        let mut groups = BTreeMap::new();
        if self.keys.is_empty() {
            groups.insert(Vec::new(), start(frame));
        }
        join.run(frame, &mut |frame| {
            let mut key = Vec::new();
            for (_, scalar) in &self.keys {
                order::append_key(&(scalar.eval)(frame)?, scalar.ty, false, &mut key);
            }
            let (_, accumulators) = groups.entry(key).or_insert_with(|| start(frame));
            for (aggregate, accumulator) in self.aggregates.iter().zip(accumulators) {
                aggregate.add((aggregate.argument.eval)(frame)?, accumulator)?;
            }
            Ok(true)
        })?;
        for (mut first, accumulators) in groups.into_values() {
            frame.swap_with_slice(&mut first);
            for (aggregate, accumulator) in self.aggregates.iter().zip(accumulators) {
                frame[aggregate.slot] = aggregate.result(accumulator)?;
            }
            if !visit(frame)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Aggregate {
    fn add(&self, value: Value, state: &mut Accumulator) -> Result<()> {
        let ty = self.argument.ty;
        if value.is_null() || (self.distinct && !state.seen.insert(order::key(&value, ty, false))) {
            return Ok(());
        }
        state.count += 1;
        state.value = match self.function {
            Function::Count => return Ok(()),
            _ if state.count == 1 => value,
            Function::Min if order::compare(&value, ty, &state.value, ty).is_lt() => value,
            Function::Max if order::compare(&value, ty, &state.value, ty).is_gt() => value,
            Function::Min | Function::Max => return Ok(()),
            Function::Checksum => Value::Int(state.value.int() ^ value.int()),
            Function::Sum | Function::Average => {
                number::calculate('+', (&state.value, 0), (&value, 0), Type { scale: 0, ..self.ty })?
            }
        };
        Ok(())
    }

    fn result(&self, state: Accumulator) -> Result<Value> {
        match self.function {
            Function::Count => Ok(state.count.into()),
            Function::Average if state.count > 0 => {
                let count = if self.ty.kind.is_float() { Value::Float(state.count as f64) } else { state.count.into() };
                number::calculate('/', (&state.value, self.argument.ty.scale), (&count, 0), self.ty)
            }
            _ => Ok(state.value),
        }
    }
}

impl Binder<'_> {
    /// From here on, the current scope allows aggregates.
    pub(super) fn group_by(&mut self, keys: &[Expr]) -> Result<()> {
        let scalars = self.scalars(keys)?;
        scalars.iter().try_for_each(|key| super::select::check_sortable(key.ty))?;
        self.scope().grouping =
            Some(Grouping { keys: keys.iter().cloned().zip(scalars).collect(), ..Grouping::default() });
        Ok(())
    }

    /// An expression that GROUP BY lists is not bound again, since its columns need not be keys.
    pub(super) fn unless_grouped(
        &mut self,
        expr: &Expr,
        bind: impl FnOnce(&mut Self) -> Result<Scalar>,
    ) -> Result<Scalar> {
        let grouping = self.scopes.last().and_then(|scope| scope.grouping.as_ref());
        let Some((_, key)) = grouping.and_then(|grouping| grouping.keys.iter().find(|key| key.0 == *expr)) else {
            return bind(self);
        };
        self.reads.push(key.reach);
        Ok(key.clone())
    }

    pub(super) fn aggregate(&mut self, name: &str, argument: Option<&Expr>, distinct: bool) -> Result<Scalar> {
        let grouping = self.scopes.last_mut().and_then(|scope| scope.grouping.take());
        let mut grouping = grouping.ok_or_else(|| error(147, "An aggregate may not appear here."))?;
        let argument = argument.map_or(Ok(Scalar::constant(INT, 1)), |argument| self.scalar(argument))?;
        let (input, kind) = (argument.ty, argument.ty.kind);
        let (function, ty) = match name {
            "COUNT" if !kind.is_legacy_lob() => (Function::Count, INT),
            "COUNT_BIG" if !kind.is_legacy_lob() => (Function::Count, BIGINT),
            "MIN" | "MAX" if kind.is_comparable() && kind != Kind::Bit => {
                (if name == "MIN" { Function::Min } else { Function::Max }, input)
            }
            "CHECKSUM_AGG" if kind == Kind::Int => (Function::Checksum, INT),
            "SUM" | "AVG" if kind.is_number() && kind != Kind::Bit => {
                let ty = match kind {
                    _ if kind.is_decimal() => {
                        Type::decimal(kind, 38, if name == "AVG" { input.scale.max(6) } else { input.scale })
                    }
                    Kind::SmallMoney => Type::of(Kind::Money),
                    Kind::Real => Type::of(Kind::Float),
                    _ => Type::of(kind.max(Kind::Int)),
                };
                (if name == "SUM" { Function::Sum } else { Function::Average }, ty)
            }
            _ => fail!(8117, "Operand data type {} is invalid for {} operator.", kind.name(), name.to_lowercase()),
        };
        let (slot, label) = (self.allocate(1), argument.label);
        grouping.aggregates.push(Aggregate { function, argument, distinct, ty, slot });
        self.scope().grouping = Some(grouping);
        self.reads.push(VOLATILE);
        Ok(Scalar { label, ..Scalar::slot(ty, slot) })
    }
}
