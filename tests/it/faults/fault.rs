//! The kinds of fault, and the order in which a seed deals them.

use fastrand::Rng;

use super::{network::Service, supervisor::Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Side),
    Crash(&'static str),
    /// It wakes once its successor is at work.
    Freeze(Side),
    BrokerRestart,
    Cut(Service),
    Stall(Service),
    Delay(Service),
    UploadCut,
    CommitReplyLost(Service),
    /// A Kafka commit arrives during a later transaction.
    CommitMisplaced,
    Status(Service, u16),
    TokenExpired,
    SessionLost,
    CaptureStopped,
    HarmlessCleanup,
    CleanupWithGap,
    Schema(Alteration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alteration {
    Add,
    Drop,
    Widen,
    Retype,
}

impl Fault {
    /// The SQL Server writer sends each transaction as one request, which has no middle and no token.
    pub fn is_snowflakes(self) -> bool {
        use Fault::*;
        matches!(
            self,
            UploadCut
                | TokenExpired
                | SessionLost
                | CommitReplyLost(Service::Target)
                | Status(Service::Target, _)
                | Crash("sink.after_merge" | "sink.before_commit")
        )
    }

    pub fn spares_the_sink(self) -> bool {
        use Fault::*;
        match self {
            Kill(side) | Freeze(side) => side == Side::Source,
            Crash(point) => point.starts_with(Side::Source.command()),
            Cut(service) | Stall(service) | Delay(service) => service == Service::SqlServer,
            CommitReplyLost(service) => service == Service::Kafka,
            CommitMisplaced | CaptureStopped | HarmlessCleanup => true,
            _ => false,
        }
    }
}

/// Each kind with its weight. Those that take seconds are rare, so that a run has time for many.
fn kinds() -> Vec<(Fault, usize)> {
    use Fault::*;
    use Service::*;
    let mut kinds = vec![
        (Kill(Side::Source), 16),
        (Kill(Side::Sink), 8),
        (Crash("source.before_checkpoint"), 5),
        (Crash("source.before_commit"), 5),
        (Crash("source.after_commit"), 5),
        (Crash("sink.after_put"), 2),
        (Crash("sink.after_merge"), 2),
        (Crash("sink.before_commit"), 2),
        (Crash("sink.after_commit"), 2),
        (Crash("sink.after_alter"), 1),
        (Freeze(Side::Source), 4),
        (Freeze(Side::Sink), 2),
        (BrokerRestart, 1),
        (UploadCut, 6),
        (CommitReplyLost(Kafka), 14),
        (CommitReplyLost(Target), 10),
        (CommitMisplaced, 3),
        (TokenExpired, 8),
        (SessionLost, 6),
        (CaptureStopped, 1),
        (HarmlessCleanup, 2),
        (CleanupWithGap, 2),
    ];
    for (service, weight) in [(SqlServer, 8), (Kafka, 8), (Registry, 1), (Target, 5)] {
        kinds.extend([
            (Cut(service), 2 * weight),
            (Stall(service), usize::div_ceil(weight, 4)),
            (Delay(service), weight),
        ]);
    }
    for status in [429, 500, 503] {
        kinds.extend([(Status(Registry, status), 2), (Status(Target, status), 4)]);
    }
    kinds
        .extend([Alteration::Add, Alteration::Drop, Alteration::Widen, Alteration::Retype].map(|how| (Schema(how), 2)));
    kinds
}

/// Every kind that is `wanted` once, and then by weight until there are `at_least` faults.
pub fn deal(rng: &mut Rng, wanted: fn(Fault) -> bool, at_least: usize) -> Vec<Fault> {
    let kinds = || kinds().into_iter().filter(|(fault, _)| wanted(*fault));
    let weighted: Vec<Fault> = kinds().flat_map(|(fault, weight)| vec![fault; weight]).collect();
    let mut faults: Vec<Fault> = kinds().map(|(fault, _)| fault).collect();
    rng.shuffle(&mut faults);
    faults.resize_with(at_least.max(faults.len()), || weighted[rng.usize(..weighted.len())]);
    faults
}
