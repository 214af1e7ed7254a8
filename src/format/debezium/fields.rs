//! The schemas of a table's keys and values, and what fills each of their fields.

use super::{
    columns::{self, Conversion, Scratch},
    converter::{Content, Template},
    defaults,
    envelope::{self, Origin},
    names,
    schema::{Datum, Schema, Type},
};
use crate::{
    config::{
        Debezium,
        debezium::{DeleteHandling, Flatten, Format},
    },
    format::avro::layout::{Field, Layout},
    model::{
        Error, Result, Shape, SqlType, Value, checkpoint::Checkpoint, cursor::Mode, debezium::Part, hash::stable_hash,
        jdbc_column::JdbcColumn, types::LogicalType,
    },
};

/// What Debezium writes for a large value that a change row lacks.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// The field that marks a deleted row in a flattened record.
pub const DELETED: &str = "__deleted";

pub enum Variable {
    Before,
    After,
    Transaction,
    Part(Part),
    /// In a flattened record.
    Column(Box<Column>),
    IsDeleted,
}

#[derive(Clone)]
pub struct Column {
    /// Its index in the layout.
    pub index: usize,
    pub field: Field,
    pub conversion: Conversion,
    /// For a required field, what stands for a value that the change row lacks.
    pub missing: Option<Datum<'static>>,
}

/// Builds the schema and the content of each column.
pub struct Columns<'a> {
    pub config: &'a Debezium,
    pub checkpoint: &'a Checkpoint,
    pub layout: &'a Layout,
    pub described: &'a [JdbcColumn],
}

impl Columns<'_> {
    pub fn record(&self, name: &str, format: Format, indexes: &[usize]) -> Result<(Schema, Vec<(String, Column)>)> {
        let (mut schemas, mut columns) = (Vec::<(String, Schema)>::new(), Vec::new());
        for index in indexes {
            let own_name = &self.layout.fields[*index].name;
            let name = names::field_name(own_name, self.config.field_name_adjustment_mode);
            if format == Format::Avro && !names::is_avro_name(&name) || schemas.iter().any(|(other, _)| *other == name)
            {
                return Err(Error::table(format!(
                    "its column `{own_name}` has no valid name of its own in Debezium's format. Under [debezium], set \
                     field_name_adjustment_mode to \"avro\" or \"avro_unicode\""
                )));
            }
            let (schema, column) = self.column(format, *index);
            schemas.push((name.clone(), schema));
            columns.push((name, column));
        }
        Ok((Schema { name: Some(self.schema_name(name)), ..Type::Struct(schemas).required() }, columns))
    }

    pub fn schema_name(&self, last_part: &str) -> String {
        let Checkpoint { database, table, .. } = self.checkpoint;
        let namespace = names::table_topic(self.config, database, table);
        names::schema_name(&format!("{namespace}.{last_part}"), self.config.schema_name_adjustment_mode)
    }

    fn column(&self, format: Format, index: usize) -> (Schema, Column) {
        let field = self.layout.fields[index].clone();
        let source = self.checkpoint.shape.column(field.column_id).expect("a field has a column");
        let (mut schema, conversion) = columns::of_type(self.config, format, field.sql_type);
        // In the other modes, a delete has only the key.
        schema.is_optional = source.nullable || !field.in_key && self.checkpoint.mode != Mode::Cdc;
        // Debezium reads no default of an alias type.
        let is_described = |it: &&JdbcColumn| {
            it.name == field.name && field.sql_type.to_string().split('(').next() == Some(&it.type_name)
        };
        let definition = self.described.iter().find(is_described).filter(|_| source.hashed_from.is_none());
        schema.default = definition.and_then(|it| defaults::read(it.default.as_ref()?, field.sql_type, conversion));
        let missing = (!schema.is_optional).then(|| stand_in(&schema, field.sql_type, conversion));
        (schema, Column { index, field, conversion, missing })
    }
}

/// Fails for a table whose deletes Debezium's format could not express.
pub fn refuse_unfit(shape: &Shape, mode: Mode) -> Result<()> {
    let problem = match () {
        () if shape.key.is_empty() && mode != Mode::Cdc => "it has no key, so this mode cannot say which row has gone",
        () if shape.key_columns().any(|column| column.is_companion()) => {
            "its key is text, and this mode does not report the old spelling when only case or trailing spaces change"
        }
        () if mode == Mode::Watermark && shape.key_columns().any(|column| column.sql_type.is_clr()) => {
            "its key is of a CLR type, whose bytes this mode does not keep"
        }
        () => return Ok(()),
    };
    Err(Error::table(format!(
        "it cannot be written to a Debezium topic, because {problem}. Read it by CDC, with all changes"
    )))
}

/// A hash that changes whenever the values in the keys of the same rows do. Names and schemas do not count.
pub fn key_form(config: &Debezium, shape: &Shape) -> u32 {
    let format = config.key_format();
    let form = shape.key_columns().map(|column| {
        let logical = match column.sql_type.logical() {
            LogicalType::Decimal(_, scale) => LogicalType::Decimal(0, scale),
            other => other,
        };
        (column.id, logical, columns::of_type(config, format, column.sql_type).1)
    });
    stable_hash(&serde_json::json!([format == Format::Avro, Vec::from_iter(form)]).to_string())
}

/// What a required field holds if its value is not known, as in Debezium: a placeholder, its default, or zero.
fn stand_in(schema: &Schema, sql_type: SqlType, conversion: Conversion) -> Datum<'static> {
    let zero = match (&schema.default, sql_type.canonical()) {
        (_, _) if sql_type.is_large() && matches!(conversion, Conversion::Binary(_)) => {
            Value::Bytes(UNAVAILABLE.as_bytes())
        }
        (_, _) if sql_type.is_large() => Value::Text(UNAVAILABLE),
        (Some(default), _) => return default.clone(),
        (_, SqlType::Bit) => Value::Bool(false),
        (_, SqlType::TinyInt | SqlType::SmallInt | SqlType::Int | SqlType::BigInt) => Value::Int(0),
        (_, SqlType::Real) => Value::Real(0.0),
        (_, SqlType::Float) => Value::Float(0.0),
        (_, SqlType::Decimal(_, scale) | SqlType::Numeric(_, scale)) => Value::Decimal { unscaled: 0, scale },
        (_, SqlType::Date) => Value::Date(0),
        (_, SqlType::Time(_)) => Value::Time { ticks: 0, digits: 0 },
        (_, SqlType::SmallDateTime | SqlType::DateTime | SqlType::DateTime2(_)) => {
            Value::Timestamp { ticks: 0, digits: 0 }
        }
        (_, SqlType::DateTimeOffset(_)) => Value::Zoned { utc_ticks: 0, offset_minutes: 0, digits: 0 },
        _ if matches!(conversion, Conversion::Binary(_)) => Value::Bytes(&[]),
        _ => Value::Text(""),
    };
    conversion.apply(zero, &mut Scratch::default()).map_or_else(|lossy| lossy.instead, Datum::into_owned)
}

pub fn row_template(format: Format, schema: &Schema, columns: Vec<(String, Column)>) -> Template<Column> {
    let fields = columns.into_iter().map(|(name, column)| (name, Content::Variable(column)));
    Template::new(format, schema, Content::Fields(fields.collect()))
}

fn part_content(origin: &Origin, part: Part) -> Content<Variable> {
    origin.get(part).map_or(Content::Variable(Variable::Part(part)), |datum| Content::Constant(datum.into_owned()))
}

pub fn enveloped(name: String, row: &Schema, origin: &Origin) -> (Schema, Content<Variable>) {
    let source = Content::fields(Part::OF_SOURCE.map(|(name, part)| (name, part_content(origin, part))));
    let structs = [
        ("before", row.clone().optional(), Content::Variable(Variable::Before)),
        ("after", row.clone().optional(), Content::Variable(Variable::After)),
        ("source", envelope::source_schema(), source),
        ("transaction", envelope::transaction_schema().optional(), Content::Variable(Variable::Transaction)),
    ];
    let own = Part::OF_ENVELOPE.map(|(name, part)| (name, envelope::schema(part), part_content(origin, part)));
    let fields = structs.into_iter().chain(own).map(|(name, schema, content)| ((name, schema), (name, content)));
    let (schemas, contents): (Vec<_>, Vec<_>) = fields.unzip();
    (Schema { version: Some(2), ..Type::of_fields(schemas).named(&name) }, Content::fields(contents))
}

pub fn flattened(
    flatten: &Flatten,
    row: &Schema,
    columns: &[(String, Column)],
    origin: &Origin,
) -> Result<(Schema, Content<Variable>)> {
    let Type::Struct(mut schemas) = row.base.clone() else { unreachable!("a row is a struct") };
    let column = |(name, it): &(String, Column)| (name.clone(), Content::Variable(Variable::Column(it.clone().into())));
    let mut contents: Vec<_> = columns.iter().map(column).collect();
    let marks_deletes = matches!(
        flatten.delete_tombstone_handling_mode,
        DeleteHandling::Rewrite | DeleteHandling::RewriteWithTombstone
    );
    let deleted =
        marks_deletes.then(|| (DELETED.to_owned(), Type::String.optional(), Content::Variable(Variable::IsDeleted)));
    let added = flatten.add_fields.iter().map(|added| {
        let schema = Schema { default: None, ..envelope::schema(added.part).optional() };
        (format!("{}{}", flatten.add_fields_prefix, added.name), schema, part_content(origin, added.part))
    });
    for (name, schema, content) in deleted.into_iter().chain(added) {
        if schemas.iter().any(|(other, _)| *other == name) {
            return Err(Error::table(format!("two fields would be named `{name}`. Rename the one in add_fields")));
        }
        schemas.push((name.clone(), schema));
        contents.push((name, content));
    }
    Ok((Schema { base: Type::Struct(schemas), ..row.clone() }, Content::Fields(contents)))
}
