//! The `target` key: a template for the name of a target table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Pattern, TableName};

/// `schema.table` in the target, with `{database}`, `{schema}` and `{table}` to fill in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct TargetTemplate(#[schemars(with = "String")] TableName);

impl TargetTemplate {
    /// Why `{database}` is refused for a table that many databases share.
    pub const SHARED: &str = "`target` has {database}, but all `databases` share each target, in which the column \
        _TR_DATABASE tells them apart. Take {database} out of `target`";

    pub fn names_database(&self) -> bool {
        self.0.schema.contains("{database}") || self.0.name.contains("{database}")
    }

    pub fn fill(&self, database: &str, table: &TableName) -> TableName {
        // Substitutes in one pass, so that a table whose own name contains `{table}` is not substituted again.
        let fill = |template: &str| {
            let mut pieces = template.split('{');
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for (field, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
                filled += match field {
                    "database" => database,
                    "schema" => &table.schema,
                    _ => &table.name,
                };
                filled += rest;
            }
            filled
        };
        TableName::new(fill(&self.0.schema), fill(&self.0.name))
    }
}

impl Default for TargetTemplate {
    fn default() -> Self {
        TargetTemplate(TableName::new("{schema}", "{table}"))
    }
}

impl TryFrom<String> for TargetTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rest =
            ["{database}", "{schema}", "{table}"].iter().fold(text.clone(), |rest, field| rest.replace(field, ""));
        let name = text.parse::<Pattern>().ok().and_then(|pattern| pattern.exact());
        name.filter(|_| !rest.contains(['{', '}'])).map(TargetTemplate).ok_or_else(|| {
            format!("`{text}` is not a target such as \"{{schema}}.{{table}}\": two parts, which may hold {{database}}, {{schema}} and {{table}}")
        })
    }
}
