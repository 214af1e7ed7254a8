//! The pipeline files under connect/ load, and editors that follow our schema accept them.

use std::{fs, path::Path};

use serde_json::Value as Json;
use tailrace::config::{self, Needs};
use toml::Value;

use crate::harness::Fixture;

/// Each with the name of its file.
fn examples() -> Vec<(String, String)> {
    let connect = Path::new(env!("CARGO_MANIFEST_DIR")).join("connect");
    let mut paths: Vec<_> = fs::read_dir(connect.join("pipelines")).unwrap().map(|file| file.unwrap().path()).collect();
    paths.push(connect.join("tailrace.toml"));
    let mut examples: Vec<_> =
        paths.iter().map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect();
    let manifest = fs::read_to_string(connect.join("kubernetes.yaml")).unwrap();
    let (_, from_file) = manifest.split_once("tailrace.toml: |\n").unwrap();
    examples.push(("kubernetes.yaml".to_owned(), from_file.split_once("\n---").unwrap().0.to_owned()));
    examples
}

/// The keys that the schema does not describe, or gives another type.
fn misfits(path: &str, value: &Value, schema: &Json) -> Vec<String> {
    let (kind, inner): (_, Vec<_>) = match value {
        Value::Table(table) => {
            let of = |key: &str| schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            (
                "object",
                table.iter().flat_map(|(key, value)| misfits(&format!("{path}.{key}"), value, of(key))).collect(),
            )
        }
        Value::Array(items) => ("array", items.iter().flat_map(|item| misfits(path, item, &schema["items"])).collect()),
        other => (other.type_str(), Vec::new()),
    };
    // Choices are listed under `oneOf` or `anyOf`, each with a type of its own.
    let types = [&schema["type"], &schema["oneOf"], &schema["anyOf"]].map(Json::to_string).concat();
    let fits = *schema == true || types.contains(kind) || kind == "integer" && types.contains("number");
    if fits { inner } else { vec![path.to_owned()] }
}

#[test]
fn every_example_loads_and_fits_the_schema() {
    let f = Fixture::new();
    let schema: Json = serde_json::from_str(&f.run("schema").stdout).unwrap();
    let wrong: Value = toml::from_str("name = 1\nkafka.brokres = 'b'").unwrap();
    assert_eq!(misfits("", &wrong, &schema).len(), 2);

    for (name, text) in examples() {
        // The secrets that they name are not here.
        f.file.write(&text.replace("${", "$${"));
        if let Err(error) = config::load(&f.file.path, Needs { source: true, sink: true, webhook: true }) {
            panic!("{name}: {error}");
        }
        assert_eq!(misfits("", &toml::from_str(&text).unwrap(), &schema), [""; 0], "{name}");
    }
}
