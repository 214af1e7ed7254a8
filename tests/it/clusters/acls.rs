//! The ACLs that the manual lists are enough, and `check` finds each one that is missing.

use super::{
    hosted::Hosted,
    job::{TABLES, create_tables},
};
use crate::{
    destroy,
    harness::{Fixture, PipelineFile, Query, assert_holds},
    selftest,
};

fn printed_lines(report: &str) -> Vec<String> {
    report.lines().map(str::trim).filter(|line| line.starts_with("kafka-acls.sh")).map(str::to_owned).collect()
}

/// `source.toml` and `sink.toml`, each with a login of its own, whose name is returned.
fn split(hosted: &Hosted, f: &Fixture) -> [String; 2] {
    [("source.toml", "sink"), ("sink.toml", "source")].map(|(name, other_side)| {
        let file = f.file.copy(name);
        file.remove(other_side);
        if other_side == "source" {
            file.remove("tables");
        }
        hosted.log_in(&file)
    })
}

#[test]
fn the_lines_that_check_prints_let_each_side_run() {
    let hosted = Hosted::join();
    let f = hosted.fixture();
    f.source.create_items("dbo.item");
    split(&hosted, &f);
    f.fails("source -c source.toml", 1).says(&["AuthorizationFailed", "  tailrace check\n"]).never_says("gave up");
    let lines = ["source", "sink"].map(|side| printed_lines(&f.fails(&format!("check -c {side}.toml"), 1).stdout));
    hosted.carry_out(&lines.concat());

    for command in ["sink --once -c sink.toml", "source --once -c source.toml", "sink --once -c sink.toml"] {
        f.run(command);
    }
    f.assert_same("dbo.item");
    for side in ["source", "sink"] {
        let report = f.run(&format!("check -c {side}.toml")).stdout;
        assert!(report.lines().all(|line| line.starts_with("ok ")), "{report}");
    }
}

#[test]
fn each_side_runs_with_only_its_own_acls_and_a_denied_topic_stops_its_table_alone() {
    let hosted = Hosted::join();
    let f = hosted.fixture();
    create_tables(&f);
    ["dbo.unwritten", "dbo.unread"].iter().for_each(|table| f.source.create_items(table));
    let [source, sink] = split(&hosted, &f);
    let denials = [
        hosted.denial(&source, "Write", &f.topic("dbo.unwritten")),
        hosted.denial(&sink, "Read", &f.topic("dbo.unread")),
    ];
    let acls = [hosted.documented_acls("SOURCE", &f.name, &source), hosted.documented_acls("SINK", &f.name, &sink)];
    hosted.carry_out(&[&acls.concat()[..], &denials].concat());

    f.fails("source --once -c source.toml", 1)
        .says(&["dbo.unwritten: Message production error: TopicAuthorizationFailed"]);
    f.fails("sink --once -c sink.toml", 1).says(&["dbo.unread: TopicAuthorizationFailed"]);
    TABLES.iter().for_each(|table| f.assert_same(table));
    f.target.execute("DELETE FROM dbo.item WHERE id = 1");
    f.run("replay dbo.item --from beginning -c sink.toml");
    f.assert_same("dbo.item");
    assert_holds(&f.fails("check -c source.toml", 1).stdout, &["lacks Write on the topics"]);
    assert_holds(&f.fails("check -c sink.toml", 1).stdout, &["lacks Read on the topics"]);
}

#[test]
fn check_finds_each_single_acl_that_is_missing_before_any_topic_exists() {
    let hosted = Hosted::join();
    let f = hosted.fixture();
    f.source.create_items("dbo.item");
    // The side, the start of a line's resource in the manual, and the operation that is taken out of that line.
    let cases = [
        ("SOURCE", "--topic shop.", "Create"),
        ("SOURCE", "--topic shop.", "Write"),
        ("SOURCE", "--topic shop.", "Read"),
        ("SOURCE", "--topic shop.", "DescribeConfigs"),
        ("SOURCE", "--group shop.reader", "Describe"),
        ("SOURCE", "--group shop.source", "Read"),
        ("SOURCE", "--transactional-id shop.source.", "Write"),
        ("SINK", "--topic shop.control", "Create"),
        ("SINK", "--topic shop.commands", "Write"),
        ("SINK", "--group shop.sink.default", "Read"),
    ];
    let (mut granted, mut files) = (Vec::new(), Vec::<PipelineFile>::new());
    for (side, resource, operation) in cases {
        let file = f.file.copy(&format!("{}.toml", files.len()));
        file.remove(if side == "SOURCE" { "sink" } else { "source" });
        let (user, resource) = (hosted.log_in(&file), resource.replace("shop", &f.name));
        let lines =
            hosted.documented_acls(side, &f.name, &user).into_iter().map(|line| match line.contains(&resource) {
                true => line.replace(&format!(" --operation {operation} "), " "),
                false => line,
            });
        granted.extend(lines.filter(|line| line.contains("--operation")));
        files.push(file);
    }
    hosted.carry_out(&granted);

    for ((_, resource, operation), file) in cases.into_iter().zip(&files) {
        let code = if operation == "DescribeConfigs" { 0 } else { 1 };
        let report = f.fails(&format!("check -c {}", file.path.file_name().unwrap().display()), code).stdout;
        let (resource, option) = (resource.replace("shop", &f.name), format!("--operation {operation} "));
        assert!(
            printed_lines(&report).iter().any(|line| line.contains(&resource) && line.contains(&option)),
            "{report}"
        );
        let lacks: Vec<&str> = report.lines().filter(|line| line.contains("the login lacks")).collect();
        assert!(
            !lacks.is_empty() && lacks.iter().all(|line| line.contains(&format!("lacks {operation} on"))),
            "{report}"
        );
    }
    assert_eq!(f.kafka.topics(), []);
    // A missing group ends a service, which would otherwise try for ever.
    f.fails("source -c 4.toml", 1).says(&["GroupAuthorizationFailed"]).never_says("gave up");
}

#[test]
fn destroy_and_selftest_print_the_acls_that_they_lack_before_they_change_anything() {
    let hosted = Hosted::join();
    let f = hosted.fixture();
    f.source.create_items("dbo.item");
    let _scratch = selftest::scratch(&f);
    let user = hosted.log_in(&f.file);
    hosted.carry_out(&["SOURCE", "SINK"].map(|side| hosted.documented_acls(side, &f.name, &user)).concat());
    f.run("run --once");
    let topics = destroy::topics(&f);
    let lines = ["destroy --yes", &selftest::command(&f)].map(|command| printed_lines(&f.fails(command, 1).stderr));
    assert_eq!(destroy::topics(&f), topics);

    hosted.carry_out(&lines.concat());
    selftest::selftest(&f).exits(0);
    f.run("destroy --yes");
    assert_eq!(destroy::topics(&f), [""; 0]);
}
