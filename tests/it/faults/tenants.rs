//! A bank in each of several databases, which share three targets. Whatever fails, each database's rows show whole
//! transfers, each transfer once, and every transfer before its `COMPLETE_THROUGH`.

use std::{collections::BTreeMap, sync::Mutex};

use fastrand::Rng;

use super::{
    bank::{FEW_FAULTS, SETTINGS, suits_a_bank},
    fault::{self, Fault},
    injection::Injector,
    rig::{Rig, Table},
};
use crate::harness::{Fixture, PrivateStack, Query, Source, meanwhile, variable};

const TENANTS: usize = 3;
const ACCOUNTS: usize = 20;
const BALANCE: usize = 100;
const FAULTS_PER_RELOAD: usize = 2;
/// For each database: its total, its accounts' moves, and the journal's rows and distinct transfers.
const AUDIT: &str = "SELECT _TR_DATABASE, SUM(balance), SUM(moves), COUNT(n), COUNT(DISTINCT n) FROM (\
     SELECT _TR_DATABASE, balance, moves, NULL AS n FROM dbo.checking WHERE _TR_DELETED = 'false' UNION ALL \
     SELECT _TR_DATABASE, balance, moves, NULL FROM dbo.savings WHERE _TR_DELETED = 'false' UNION ALL \
     SELECT _TR_DATABASE, 0, 0, n FROM dbo.journal) AS books GROUP BY _TR_DATABASE";

struct Tenant {
    name: String,
    source: Source,
    /// For each transfer, a time by which it had committed.
    committed: Mutex<Vec<String>>,
}

/// What the reader of the target has seen.
#[derive(Default)]
struct Audit {
    transfers: BTreeMap<String, usize>,
    states: usize,
    flaws: Vec<String>,
}

#[test]
fn each_database_stays_whole_whatever_fails() {
    banks("tenants-stack", |f| f, suits_tenants);
}

#[test]
fn each_database_stays_whole_in_sql_server_whatever_fails() {
    banks("writer-tenants-stack", Fixture::into_sql_server, |fault| suits_tenants(fault) && !fault.is_snowflakes());
}

impl Tenant {
    fn create(f: &Fixture, number: usize) -> Tenant {
        let name = format!("{}_t{number}", f.name);
        let source = Source::new(&f.stack, &name, "");
        for table in ["dbo.checking", "dbo.savings"] {
            source.create(table, "id int PRIMARY KEY, balance int, moves int");
            source.insert(table, (0..ACCOUNTS).map(|id| format!("{id}, {BALANCE}, 0")));
        }
        source.create("dbo.journal", "n int PRIMARY KEY");
        source.execute(&format!("CREATE USER {0}; ALTER ROLE db_owner ADD MEMBER {0}", f.name));
        Tenant { name, source, committed: Mutex::default() }
    }

    fn transfer(&self, rng: &mut Rng) {
        let (n, amount, [from, to]) = (self.transfers(), rng.u8(1..), [(); 2].map(|()| rng.usize(..ACCOUNTS)));
        self.source.execute(&format!(
            "BEGIN TRANSACTION; UPDATE dbo.checking SET balance -= {amount}, moves += 1 WHERE id = {from}; \
             UPDATE dbo.savings SET balance += {amount}, moves += 1 WHERE id = {to}; \
             INSERT dbo.journal VALUES ({n}); COMMIT"
        ));
        self.committed.lock().unwrap().push(chrono::Utc::now().format("%FT%T%.9f").to_string());
    }

    fn transfers(&self) -> usize {
        self.committed.lock().unwrap().len()
    }
}

impl Audit {
    fn read(audit: &Mutex<Audit>, f: &Fixture, tenants: &[Tenant]) {
        let (Ok((_, progress)), Ok((_, books))) = (f.target.try_query(&progress_query(f)), f.target.try_query(AUDIT))
        else {
            return;
        };
        let mut audit = audit.lock().unwrap();
        for row in books {
            let [total, moves, rows, transfers] =
                [1, 2, 3, 4].map(|at| row[at].as_ref().unwrap().parse::<f64>().unwrap() as usize);
            let tenant = tenants.iter().find(|tenant| Some(&tenant.name) == row[0].as_ref()).unwrap();
            let through = progress.iter().find(|it| it[0] == row[0]).and_then(|it| it[1].clone()).unwrap_or_default();
            let due = tenant.committed.lock().unwrap().partition_point(|at| *at < through);
            let before = audit.transfers.insert(tenant.name.clone(), transfers).unwrap_or(0);
            audit.states += usize::from(transfers != before);
            if (total, moves, rows) != (2 * ACCOUNTS * BALANCE, 2 * transfers, transfers) || transfers < before.max(due)
            {
                audit.flaws.push(format!("{row:?} after {before} transfers, with {due} before {through}"));
            }
        }
    }
}

/// The injector looks for a stopped capture job in one source's log, and the other source may have the table.
fn suits_tenants(fault: Fault) -> bool {
    suits_a_bank(fault) && fault != Fault::CaptureStopped
}

fn progress_query(f: &Fixture) -> String {
    let plain = if f.target.sql_server.is_some() { "datetime2" } else { "TIMESTAMP_NTZ" };
    format!(
        "SELECT SOURCE_DATABASE, CAST(COMPLETE_THROUGH AS {plain}) FROM TAILRACE.PROGRESS \
         WHERE SOURCE_TABLE = 'journal' AND COMPLETE_THROUGH IS NOT NULL"
    )
}

fn banks(stack: &str, with_target: fn(Fixture) -> Fixture, wanted: fn(Fault) -> bool) {
    let soak = variable("TAILRACE_SOAK_FAULTS");
    let seed = variable("TAILRACE_FAULT_SEED").unwrap_or_else(|| soak.map_or(1, |_| fastrand::u64(..1 << 32)));
    println!("TAILRACE_FAULT_SEED={seed}");
    let (mut rng, mut teller_rng) = (Rng::with_seed(seed), Rng::with_seed(seed + 1));
    let faults = match soak {
        Some(count) => fault::deal(&mut rng.fork(), wanted, count as usize),
        None => FEW_FAULTS.into_iter().filter(|fault| wanted(*fault)).collect(),
    };
    let stack = soak.map(|_| PrivateStack::up(stack, &["kafka", "registry", "snowflake", "mssql"]));
    let f = with_target(stack.as_ref().map_or_else(Fixture::new, |stack| Fixture::on(stack.addresses())));
    if f.target.sql_server.is_some() {
        f.target.execute(&format!("ALTER DATABASE {}_copy SET READ_COMMITTED_SNAPSHOT ON", f.name));
    }
    f.file.set(SETTINGS);
    f.file.remove("source.database");
    // The rig's own database is one more tenant, with the table that the injector watches.
    f.file.set(&format!("source.databases = ['{0}', '{0}_t*']", f.name));
    ["dbo.checking", "dbo.savings"].iter().for_each(|table| f.file.table(table, "group = 'bank'"));
    f.file.table("dbo.journal", "group = 'bank'\nwrite = 'append'");
    let rig = &Rig::new(f, &[Table::SMALL]);
    let (f, audit) = (&rig.f, Mutex::default());
    let tenants: Vec<Tenant> = (0..TENANTS).map(|number| Tenant::create(f, number)).collect();
    let mut injector = Injector::new(rig, stack.as_ref());
    injector.supervisor.start_peers();
    f.run("wait");

    let wait_for_new_transfers = |injector: &mut Injector| {
        let so_far: Vec<usize> = tenants.iter().map(Tenant::transfers).collect();
        injector.supervisor.wait_until("every database shows a new transfer in the target", |_| {
            let audit: &Audit = &audit.lock().unwrap();
            assert_eq!(audit.flaws, [""; 0]);
            tenants.iter().zip(&so_far).all(|(tenant, so_far)| audit.transfers.get(&tenant.name) > Some(so_far))
        });
    };
    let with_faults = || {
        for (number, fault) in (1_usize..).zip(&faults) {
            wait_for_new_transfers(&mut injector);
            injector.rng = rng.fork();
            if rng.bool() {
                injector.supervisor.swap_with_peers();
            }
            if number.is_multiple_of(FAULTS_PER_RELOAD) {
                f.run(&format!("snapshot dbo.savings --database {}", tenants[rng.usize(..TENANTS)].name));
            }
            println!("{} {number:4} {fault:?}", chrono::Utc::now().format("%T%.3f"));
            injector.inject(*fault);
        }
        wait_for_new_transfers(&mut injector);
    };
    let work = || {
        tenants[teller_rng.usize(..TENANTS)].transfer(&mut teller_rng);
        rig.writer().mark(&Table::SMALL);
    };
    meanwhile(work, || meanwhile(|| Audit::read(&audit, f, &tenants), with_faults));

    f.run("wait");
    f.run("verify");
    injector.supervisor.stop();
    assert_eq!(injector.supervisor.unexplained, [""; 0]);
    Audit::read(&audit, f, &tenants);
    let audit = audit.into_inner().unwrap();
    println!("{} faults, {} distinct states of {:?}", faults.len(), audit.states, audit.transfers);
    assert_eq!(audit.flaws, [""; 0]);
    assert!(audit.states > TENANTS * faults.len());
    let published = f.kafka.read(&format!("{}.databases.dbo.journal", f.name));
    for tenant in &tenants {
        assert_eq!(audit.transfers[&tenant.name], tenant.transfers());
        assert_eq!(published.iter().filter(|event| event["source"]["db"] == tenant.name).count(), tenant.transfers());
    }
    assert_eq!(f.target.rows(&progress_query(f)).len(), TENANTS);
}
