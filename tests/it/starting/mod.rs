//! From an installed binary to a running pipeline.

mod check;
mod command_line;
mod examples;
mod init;
mod masking;
mod script;

/// Expects one finding of `check` to hold all the texts, and returns it.
#[track_caller]
fn finding(report: &str, texts: &[&str]) -> String {
    let findings = report.replace("\n ", " ");
    let found = findings.lines().find(|finding| texts.iter().all(|text| finding.contains(text)));
    found.unwrap_or_else(|| panic!("no finding holds {texts:?} in:\n{report}")).to_owned()
}

/// The statements that a finding asks a DBA to run.
#[track_caller]
fn statements(finding: &str) -> &str {
    let (_, rest) = finding.split_once("Have a DBA run: ").expect("the finding has statements");
    rest.split("  Or ").next().unwrap_or(rest).trim()
}
