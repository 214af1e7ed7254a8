//! Rejects keys that only the source acts on in a file with no `[source]`, and likewise for the sink.
//!
//! The two can run from separate files. A key such as `exclude_columns` in the sink's file would otherwise be ignored
//! silently, and the user would believe the column withheld.

use toml::de::{DeTable, DeValue};

use super::document::{Mistake, entries};

struct Side {
    name: &'static str,
    table_keys: &'static [&'static str],
    kafka_keys: &'static [&'static str],
    /// A sentence for the error, which says why the other side cannot honour these keys.
    caveat: &'static str,
}

const SIDES: [Side; 2] = [
    Side {
        name: "source",
        table_keys: &[
            "columns",
            "exclude_columns",
            "hash_columns",
            "add_columns",
            "where",
            "key",
            "mode",
            "changes",
            "interval",
            "watermark",
            "overlap",
            "delete_check",
            "query",
            "split_by",
            "start",
            "on_gap",
            "invalid_text",
            "variant_types",
            "accept",
            "partitions",
            "replication_factor",
            "retention",
        ],
        kafka_keys: &["partitions", "retention"],
        caveat: "A sink loads all that the source has published of a table",
    },
    Side {
        name: "sink",
        table_keys: &["write", "deletes", "target", "rename", "group", "adopt", "pre_sql", "post_sql"],
        kafka_keys: &[],
        caveat: "A sink reads these keys only from its own file",
    },
];

pub(super) fn check(root: &DeTable<'_>) -> Result<(), Mistake> {
    if let Some(section) = root.get("debezium").filter(|_| !root.contains_key("source")) {
        let problem = "only the source acts on [debezium], and this file has no [source]. Move it to the source's file";
        return Err(Mistake::new(section.span(), problem.to_owned()));
    }
    for Side { name, table_keys, kafka_keys, caveat } in SIDES.iter().filter(|side| !root.contains_key(side.name)) {
        let kafka = root.get("kafka").map(|kafka| kafka.get_ref()).and_then(DeValue::as_table);
        let sections = entries(root).map(|entry| (entry, table_keys)).chain(kafka.map(|kafka| (kafka, kafka_keys)));
        let mut stray =
            sections.flat_map(|(section, keys)| section.keys().filter(|key| keys.contains(&&**key.get_ref())));
        if let Some(first) = stray.next() {
            let mut keys: Vec<String> =
                [first].into_iter().chain(stray).map(|key| format!("`{}`", key.get_ref())).collect();
            keys.sort();
            keys.dedup();
            let problem = format!(
                "only the {name} acts on {}, and this file has no [{name}]. {caveat}. Move each such key to the {name}'s file",
                keys.join(", ")
            );
            return Err(Mistake::new(first.span(), problem));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_key_of_a_table_belongs_to_a_side() {
        let schema = crate::config::json_schema();
        let keys = schema.pointer("/properties/tables/items/properties").and_then(|keys| keys.as_object()).unwrap();
        let listed: BTreeSet<&str> = SIDES
            .iter()
            .flat_map(|side| side.table_keys)
            .copied()
            .chain(["name", "exclude", "error_allowance"])
            .collect();
        assert_eq!(keys.keys().map(String::as_str).collect::<BTreeSet<_>>(), listed);
    }
}
