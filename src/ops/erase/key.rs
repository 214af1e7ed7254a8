//! Turns the `--key` options of `erase` into the values that events and targets have.

use ring::hmac;

use crate::{
    config::Pipeline,
    model::{
        Column, Error, LogicalType, Result, Shape, SqlType, TargetType, Value, erasure::KeyValue,
        identifier::same_name, union::DATABASE_COLUMN_ID,
    },
};

/// `typed` has each column's name and value. `database` is set if many databases share the table.
pub fn resolve(
    pipeline: &Pipeline,
    shape: &Shape,
    typed: &[(String, String)],
    database: Option<&str>,
) -> Result<Vec<KeyValue>> {
    let source_of = |key: &Column| shape.column(if key.id == DATABASE_COLUMN_ID { key.id } else { key.source_id() });
    let columns: Vec<&Column> = shape.key_columns().filter_map(source_of).collect();
    let named: Vec<&str> = columns.iter().filter(|it| it.id != DATABASE_COLUMN_ID).map(|it| it.name.as_str()).collect();
    if named.is_empty() {
        return Err(Error::usage("it has no key, so no row can be named. Set `key` to columns that identify a row"));
    }
    let value = |column: &&Column| match column.id {
        DATABASE_COLUMN_ID => database,
        _ => typed.iter().find(|(name, _)| same_name(name, &column.name)).map(|(_, value)| value.as_str()),
    };
    let Some(values) = columns.iter().map(value).collect::<Option<Vec<_>>>().filter(|_| typed.len() == named.len())
    else {
        let options: Vec<String> = named.iter().map(|name| format!("--key {name}=VALUE")).collect();
        return Err(Error::usage(format!("its key is ({}). Give {}", named.join(", "), options.join(" "))));
    };
    let key_value = |(column, typed): (&&Column, &str)| {
        let value = staged_text(column.source_type(), typed)
            .ok_or_else(|| Error::usage(format!("the value for `{}` is no {}", column.name, column.source_type())))?;
        let value = if column.hashed_from.is_some() { hash(pipeline, column, &value)? } else { value };
        Ok(KeyValue { column: column.name.clone(), column_id: column.id, sql_type: column.sql_type, value })
    };
    columns.iter().zip(values).map(key_value).collect()
}

/// `None` for a value that a server would round or cut short, and so match with another row's key.
fn staged_text(sql_type: SqlType, typed: &str) -> Option<String> {
    let fraction = typed.split_once('.').map_or(0, |(_, rest)| rest.chars().take_while(char::is_ascii_digit).count());
    let fits = || TargetType::Declared(sql_type.unpadded()).fits(sql_type, Value::Text(typed));
    Some(match (sql_type, sql_type.logical()) {
        (SqlType::UniqueIdentifier, _) => uuid::Uuid::try_parse(typed).ok()?.to_string(),
        (SqlType::Char(length) | SqlType::NChar(length), _) => fits().then(|| format!("{typed:0$}", length.into()))?,
        (SqlType::VarChar(_) | SqlType::NVarChar(_), _) => fits().then(|| typed.to_owned())?,
        (_, LogicalType::Integer | LogicalType::Boolean) => typed.trim().parse::<i64>().ok()?.to_string(),
        (_, LogicalType::Decimal(_, scale)) => {
            typed.parse::<f64>().ok().filter(|_| fraction <= scale.into()).map(|_| typed.to_owned())?
        }
        (_, LogicalType::Binary) => hex::encode(hex::decode(typed.strip_prefix("0x").unwrap_or(typed)).ok()?),
        (_, LogicalType::Date) => typed.parse::<chrono::NaiveDate>().ok()?.to_string(),
        (_, LogicalType::Timestamp | LogicalType::TimestampTz) => typed.replacen(' ', "T", 1),
        _ => typed.to_owned(),
    })
}

fn hash(pipeline: &Pipeline, column: &Column, text: &str) -> Result<String> {
    let secret = pipeline.source.as_ref().and_then(|source| source.hash_key.as_ref()).ok_or_else(|| {
        Error::usage(format!(
            "its key column `{}` is hashed, so the file needs [source] with its hash_key",
            column.name
        ))
    })?;
    let is_binary = column.source_type().logical() == LogicalType::Binary;
    let text = if is_binary { format!("0x{}", text.to_uppercase()) } else { text.to_owned() };
    Ok(hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), text.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_form_that_is_stored_or_is_refused() {
        for (sql_type, typed, expected) in [
            ("int", "007", Some("7")),
            ("int", "1.4", None),
            ("nchar(5)", "AB", Some("AB   ")),
            ("varchar(3)", "ABCD", None),
            ("decimal(9,2)", "1.505", None),
            ("varbinary(4)", "0x0A0b", Some("0a0b")),
            ("datetime2(0)", "2024-03-01 09:00:00", Some("2024-03-01T09:00:00")),
            (
                "uniqueidentifier",
                "{6F9619FF-8B86-D011-B42D-00C04FC964FF}",
                Some("6f9619ff-8b86-d011-b42d-00c04fc964ff"),
            ),
        ] {
            assert_eq!(staged_text(sql_type.parse().unwrap(), typed).as_deref(), expected, "{typed}");
        }
    }
}
