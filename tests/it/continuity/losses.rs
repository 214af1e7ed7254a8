//! A table's topic that has lost events, though its offsets look right.

use std::process::Command;

use super::support::*;
use crate::harness::{Fixture, PrivateStack, Query, Stack, wait_until};

#[test]
fn a_topic_made_again_under_a_running_source_stops_its_table_however_far_it_refills() {
    let f = loaded(&[ITEM, "dbo.spared"]);
    let (mut source, topic) = (f.start("source"), f.topic(ITEM));
    f.source.execute("UPDATE item SET v = 'lost'");
    wait_until("the updates are published", || f.kafka.records(&topic).len() == 4);
    f.kafka.delete_topic(&topic);
    f.kafka.create_topic(&topic, 1, &[]);
    insert(&f, ITEM, 3..200);
    source.wait_for_log(REMEDY);
    source.stop();

    f.fails("source --once", 1).says(&[REMEDY]);
    f.fails("sink --once", 1).says(&[REMEDY]).never_says("dbo.spared stopped");
    take_remedy(&f, &[ITEM]);
    f.assert_same(ITEM);
}

#[test]
fn a_lost_last_event_stops_each_side_by_itself_and_a_restart_clears_neither_stop() {
    let (f, topic) = loaded_with_backlog();
    let whole = Copy::of(&f, std::slice::from_ref(&topic));
    lose_record(&f, &topic, 0);
    for _ in 0..2 {
        f.fails("sink --once", 1).says(&["are not those that the source wrote", REMEDY]);
        f.fails("source --once", 1).says(&["has lost events", REMEDY]);
        // Not even if nothing shows the loss any more.
        whole.put_back(&f);
    }
    take_remedy(&f, &[ITEM]);
    f.assert_same(ITEM);
}

/// With five inserts that the sink has yet to load.
fn loaded_with_backlog() -> (Fixture, String) {
    let f = loaded(&[ITEM]);
    insert(&f, ITEM, 3..8);
    f.run("source --once");
    let topic = f.topic(ITEM);
    (f, topic)
}

#[test]
fn one_event_lost_in_the_middle_of_a_backlog_stops_a_running_sink_until_a_reload() {
    let (f, topic) = loaded_with_backlog();
    f.source.create_items("dbo.spared");
    lose_record(&f, &topic, 2);
    let mut service = f.start("run");
    service.wait_for_log(REMEDY);
    f.run("snapshot dbo.item");
    f.wait_until_same(ITEM);
}

#[test]
fn an_event_lost_after_it_was_loaded_stops_only_those_who_read_it_again() {
    let (f, topic) = loaded_with_backlog();
    f.run("sink --once");
    lose_record(&f, &topic, 2);
    f.run("run --once");
    for command in ["replay dbo.item --from beginning", "replay dbo.item --from beginning --into other"] {
        f.fails(command, 1).says(&["are not those that the source wrote", REMEDY]);
    }
    f.assert_same(ITEM);
    f.file.set("sink.name = 'second'\nsink.target = 'second.{table}'");
    f.fails("sink --once", 1).says(&[REMEDY]);
    take_remedy(&f, &[ITEM]);
    assert_eq!(f.target.value("SELECT COUNT(*) FROM second.item WHERE NOT _TR_DELETED"), "7");
}

#[test]
fn a_broker_put_back_from_a_copy_stops_the_sink_that_was_ahead_until_a_reload() {
    let tables = [ITEM, "dbo.log", "dbo.reloaded"];
    let f = Fixture::with_items(&tables);
    f.file.set("kafka.partitions = 1");
    f.file.table("dbo.log", "write = 'append'");
    f.run("run --once");
    let topics =
        [&tables.map(|table| f.topic(table))[..], &["control", "checkpoints"].map(|name| own(&f, name))].concat();
    let copy = Copy::of(&f, &topics);
    for id in 3..5 {
        tables.iter().for_each(|table| insert(&f, table, id..id + 1));
        // These take up epochs and `seq`s that the source will give out again.
        take_remedy(&f, &["dbo.reloaded"]);
    }

    copy.put_back(&f);
    f.kafka.delete_topic(&own(&f, "commands"));
    insert(&f, ITEM, 5..30);
    insert(&f, "dbo.log", 5..9);
    f.source.execute("UPDATE reloaded SET v = 'later'; DELETE reloaded WHERE id = 4");
    for _ in 0..2 {
        f.fails("run --once", 1).says(&tables.map(|table| format!("snapshot {table}")).each_ref().map(String::as_str));
    }
    f.source.execute("DELETE log WHERE id > 4");
    take_remedy(&f, &tables);
    [ITEM, "dbo.reloaded"].iter().for_each(|table| f.assert_same(table));
    assert_eq!(appended(&f, "dbo.log"), "r1 r1 r2 r2 c3 r3 c4 r4");
    f.run("run --once");
}

#[test]
fn a_requested_reload_mends_a_topic_that_an_idle_source_never_knew_to_be_lost() {
    let f = loaded(&[ITEM, "dbo.spared"]);
    let _source = f.start("source");
    f.source.execute("DELETE item");
    wait_until("the deletes are published", || f.kafka.records(&f.topic(ITEM)).len() == 4);
    f.kafka.delete_topic(&f.topic(ITEM));
    let mut sink = f.start("sink");
    sink.wait_for_log(REMEDY);
    f.run("snapshot dbo.item");
    f.wait_until_same(ITEM);
}

#[test]
fn a_compacted_topic_serves_a_merged_table_and_is_refused_where_every_event_counts() {
    let f = Fixture::with_items(&[ITEM, "dbo.log"]);
    f.file.set("kafka.partitions = 1");
    f.file.table("dbo.log", "write = 'append'");
    f.run("run --once");
    for value in ["x", "y"] {
        f.source.execute(&format!("UPDATE item SET v = '{value}'; UPDATE log SET v = '{value}'"));
    }
    f.run("source --once");
    for table in [ITEM, "dbo.log"] {
        lose_record(&f, &f.topic(table), 2);
        configure(&f, &f.topic(table), &[("cleanup.policy", "compact")]);
    }
    for command in ["source --once", "sink --once"] {
        f.fails(command, 1).says(&["dbo.log is compacted", "cleanup.policy=delete"]).never_says("dbo.item stopped");
    }
    f.assert_same(ITEM);
    f.run("replay dbo.item --from beginning");

    configure(&f, &f.topic("dbo.log"), &[("cleanup.policy", "delete")]);
    f.fails("run --once", 1).says(&["tailrace snapshot dbo.log"]);
    take_remedy(&f, &["dbo.log"]);
}

#[test]
fn a_brokers_disk_put_back_under_a_running_service_stops_the_table_until_a_reload() {
    let servers = PrivateStack::up("restored_broker", &["kafka"]);
    let f = Fixture::on(Stack { kafka_brokers: servers.variable("KAFKA_BROKERS"), ..Stack::shared() });
    [ITEM, "dbo.spared"].iter().for_each(|table| f.source.create_items(table));
    let while_stopped = |script: &str| {
        servers.run("stop kafka");
        let directory = format!("{}/restored_broker/run", env!("CARGO_TARGET_TMPDIR"));
        assert!(Command::new("sh").args(["-c", script]).current_dir(directory).status().unwrap().success());
        servers.run("start kafka");
    };
    f.run("run --once");
    while_stopped("cp -a kafka copy");
    let mut service = f.start("run");
    insert(&f, ITEM, 3..39);
    f.wait_until_same(ITEM);

    while_stopped("rm -r kafka && mv copy kafka");
    insert(&f, ITEM, 39..200);
    service.wait_for_log(REMEDY);
    service.stop();
    f.fails("run --once", 1).says(&[REMEDY]).never_says("dbo.spared stopped");
    take_remedy(&f, &[ITEM]);
    f.assert_same(ITEM);
}

#[test]
fn a_topic_deleted_under_a_running_service_does_not_hold_up_the_other_tables() {
    let tables = [ITEM, "dbo.spared"];
    let f = Fixture::with_items(&tables);
    let mut service = f.start("run");
    tables.iter().for_each(|table| f.wait_until_same(table));
    f.kafka.delete_topic(&f.topic(ITEM));
    f.source.execute("UPDATE item SET v = 'z'; UPDATE spared SET v = 'z'");
    f.wait_until_same("dbo.spared");
    service.wait_for_log("To reload the table into its topic");
    f.run("snapshot dbo.item");
    f.wait_until_same(ITEM);
    service.stop().never_says("MessageTimedOut");
}

/// So many tables look their topics up together, and each must get its own topic's answer.
#[test]
fn among_many_tables_only_those_whose_topics_were_lost_stop() {
    let names: Vec<String> = (0..24).map(|number| format!("dbo.item{number:02}")).collect();
    let tables: Vec<&str> = names.iter().map(String::as_str).collect();
    let f = loaded(&tables);
    (4..).zip(&tables).for_each(|(end, table)| insert(&f, table, 3..end));
    f.run("source --once");
    let (deleted, emptied, grown) = (tables[5], tables[11], tables[17]);
    [deleted, emptied].iter().for_each(|table| f.kafka.delete_topic(&f.topic(table)));
    f.kafka.create_topic(&f.topic(emptied), 1, &[]);
    f.kafka.grow_topic(&f.topic(grown), 3);
    insert(&f, grown, 100..130);

    for command in ["source --once", "sink --once"] {
        let errors = f.fails(command, 1).stderr;
        let stopped = tables.iter().filter(|table| errors.contains(&format!("tailrace snapshot {table}")));
        assert_eq!(stopped.collect::<Vec<_>>(), [&deleted, &emptied], "{errors}");
    }
    assert!(f.kafka.ends(&f.topic(grown)).iter().all(|end| *end > 0));
    take_remedy(&f, &[deleted, emptied]);
    tables.iter().for_each(|table| f.assert_same(table));
}
