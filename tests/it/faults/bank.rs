//! Jepsen's bank test: whatever fails, a reader of the target never sees a part of a transfer.

use fastrand::Rng;
use serde_json::Value as Json;

use super::{
    accounts::{Auditor, Bank, Teller},
    fault::{self, Fault},
    injection::Injector,
    network::Service,
    rig::{Rig, Table},
    supervisor::Side,
};
use crate::harness::{Fixture, PrivateStack, Query, meanwhile, variable, wait_until};

/// Two sources divide these tables between them, and so would two sinks if they were not a group.
const GROUPED: Bank = Bank(&["dbo.checking", "dbo.savings", "dbo.loans"]);
/// In no group. Each process of a pair has one, so that every process has work for a fault to hit.
const SINGLE: [Bank; 2] = [Bank(&["dbo.cards"]), Bank(&["dbo.wallets"])];
const BANKS: [Bank; 3] = [GROUPED, SINGLE[0], SINGLE[1]];

pub const SETTINGS: &str = "
    kafka.partitions = 3
    [source]
    max_rows_per_query = 10
    poll_interval = '50ms'
    query_timeout = '2s'
    capture_timeout = '1s'";
/// The faults of a run that is not a soak.
pub const FEW_FAULTS: [Fault; 8] = [
    Fault::Kill(Side::Source),
    Fault::Kill(Side::Sink),
    Fault::Crash("source.before_commit"),
    Fault::Crash("sink.after_put"),
    Fault::Crash("sink.after_merge"),
    Fault::Cut(Service::Target),
    Fault::CommitReplyLost(Service::Kafka),
    Fault::CommitReplyLost(Service::Target),
];
const FAULTS_PER_RELOAD: usize = 5;

#[test]
fn the_total_never_changes_whatever_fails() {
    bank("bank-stack", |f| f, suits_a_bank);
}

#[test]
fn the_total_never_changes_in_sql_server_whatever_fails() {
    bank("writer-bank-stack", Fixture::into_sql_server, |fault| suits_a_bank(fault) && !fault.is_snowflakes());
}

#[test]
fn without_a_group_the_auditor_sees_another_total() {
    for f in [Fixture::new(), Fixture::new().into_sql_server()] {
        GROUPED.create(&f);
        f.run("run --once");
        let (auditor, mut teller) = (Auditor::new(&f, GROUPED), Teller::new(&f, 0, Rng::with_seed(1)));
        let _processes = ["source", "sink", "sink"].map(|command| f.start(command));
        let is_caught = || {
            auditor.read(&f);
            auditor.findings().flaws.iter().any(|flaw| flaw.contains(" hold "))
        };
        meanwhile(|| teller.work(&[GROUPED]), || wait_until("the total is wrong", is_caught));
    }
}

/// The others act on the storm's own tables, or count on one process's requests to the registry.
pub fn suits_a_bank(fault: Fault) -> bool {
    use Fault::*;
    use Service::Registry;
    !matches!(
        fault,
        Schema(_)
            | Crash("sink.after_alter")
            | HarmlessCleanup
            | CleanupWithGap
            | Cut(Registry)
            | Stall(Registry)
            | Delay(Registry)
            | Status(Registry, _)
    )
}

fn bank(stack: &str, with_target: fn(Fixture) -> Fixture, wanted: fn(Fault) -> bool) {
    let soak = variable("TAILRACE_SOAK_FAULTS");
    let seed = variable("TAILRACE_FAULT_SEED").unwrap_or_else(|| soak.map_or(1, |_| fastrand::u64(..1 << 32)));
    println!("TAILRACE_FAULT_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let faults = match soak {
        Some(count) => fault::deal(&mut rng.fork(), wanted, count as usize),
        None => FEW_FAULTS.into_iter().filter(|fault| wanted(*fault)).collect(),
    };

    let stack = soak.map(|_| PrivateStack::up(stack, &["kafka", "registry", "snowflake", "mssql"]));
    let f = with_target(stack.as_ref().map_or_else(Fixture::new, |stack| Fixture::on(stack.addresses())));
    BANKS.iter().for_each(|bank| bank.create(&f));
    GROUPED.0.iter().for_each(|table| f.file.table(table, "group = 'bank'"));
    f.file.set(SETTINGS);
    let rig = &Rig::new(f, &[Table::SMALL]);
    let f = &rig.f;
    let auditors = BANKS.map(|bank| Auditor::new(f, bank));
    let [mut first, mut second] = [0, 1].map(|number| Teller::new(f, number, rng.fork()));
    let mut injector = Injector::new(rig, stack.as_ref());
    injector.supervisor.start_peers();

    // A group is audited through its first load. A table in no group may show a part of its snapshot.
    let ([grouped, singles @ ..], injector) = (&auditors, &mut injector);
    let with_faults = || {
        wait_until_shared(f, injector);
        f.run("wait");
        let audit_singles = || singles.iter().for_each(|auditor| auditor.read(f));
        meanwhile(audit_singles, || survive(f, injector, &auditors, &faults, &mut rng));
    };
    let with_audit = || meanwhile(|| grouped.read(f), with_faults);
    meanwhile(|| first.work(&BANKS), || meanwhile(|| second.work(&BANKS), with_audit));

    f.run("wait");
    BANKS.iter().flat_map(|bank| bank.0).for_each(|table| f.assert_same(table));
    injector.supervisor.stop();
    assert_eq!(injector.supervisor.unexplained, [""; 0]);
    for auditor in &auditors {
        auditor.read(f);
        let found = auditor.findings();
        println!("{:?}: {} reads saw {} distinct states", auditor.bank.0, found.reads, found.states);
        assert_eq!(found.flaws, [""; 0]);
        assert!(found.states > faults.len());
    }
}

/// Waits until each side has two processes, which have the single tables and the sources also the group between them.
fn wait_until_shared(f: &Fixture, injector: &mut Injector) {
    injector.supervisor.wait_until("two sources and two sinks share the tables", |_| {
        let status: Json = serde_json::from_str(&f.run("status --json").stdout).unwrap();
        let processes_with = |side: &str, tables: &[&str]| {
            let has_one = |process: &&Json| {
                let mut lines = process["tables"].as_array().unwrap().iter();
                process["side"] == side && lines.any(|line| tables.iter().any(|table| line["table"] == *table))
            };
            status["services"].as_array().unwrap().iter().filter(has_one).count()
        };
        let singles = SINGLE.map(|bank| bank.0[0]);
        [processes_with("source", GROUPED.0), processes_with("source", &singles), processes_with("sink", &singles)]
            == [2; 3]
    });
}

fn survive(f: &Fixture, injector: &mut Injector, auditors: &[Auditor], faults: &[Fault], rng: &mut Rng) {
    wait_for_new_transfers(f, injector, auditors);
    for (number, fault) in (1_usize..).zip(faults) {
        injector.rng = rng.fork();
        if rng.bool() {
            injector.supervisor.swap_with_peers();
        }
        if number.is_multiple_of(FAULTS_PER_RELOAD) {
            f.run(&format!("snapshot {}", rng.choice(GROUPED.0).unwrap()));
        }
        println!("{} {number:4} {fault:?}", chrono::Utc::now().format("%T%.3f"));
        injector.inject(*fault);
        wait_for_new_transfers(f, injector, auditors);
    }
}

/// Waits until every auditor has seen a transfer that is made after this call. Fails as soon as one finds a flaw.
fn wait_for_new_transfers(f: &Fixture, injector: &mut Injector, auditors: &[Auditor]) {
    let moves_in = |table: &&str| f.source.value(&format!("SELECT SUM(moves) FROM {table}")).parse::<i64>().unwrap();
    let so_far: Vec<i64> = auditors.iter().map(|auditor| auditor.bank.0.iter().map(moves_in).sum()).collect();
    injector.supervisor.wait_until("every bank shows a new transfer in the target", |_| {
        let flaws: Vec<String> = auditors.iter().flat_map(|auditor| auditor.findings().flaws.clone()).collect();
        assert_eq!(flaws, [""; 0]);
        auditors.iter().zip(&so_far).all(|(auditor, so_far)| auditor.findings().moves > Some(*so_far))
    });
}
