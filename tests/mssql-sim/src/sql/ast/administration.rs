//! Statements about the server and whole databases.

#[derive(Debug)]
pub enum Administration {
    CreateDatabase(String, Option<String>),
    DropDatabase(String, bool),
    AlterDatabase(Option<String>, DatabaseOption),
    Backup { database: String, file: String },
    Restore { database: String, file: String, keep_cdc: bool, recover: bool },
    Recover { database: String, keep_cdc: bool },
    SetLogin { name: String, password: String, create: bool },
    DropLogin(String),
    Reconfigure,
    Kill(i32),
}

#[derive(Debug)]
pub enum DatabaseOption {
    Access {
        single_user: bool,
        evict: bool,
    },
    Offline {
        evict: bool,
    },
    Online,
    Rename(String),
    CompatibilityLevel(u8),
    ReadOnly(bool),
    SnapshotIsolation(bool),
    ReadCommittedSnapshot(bool),
    /// `on` is left out to change only the options.
    ChangeTracking {
        on: Option<bool>,
        options: Vec<TrackingOption>,
    },
    Recovery,
}

#[derive(Debug)]
pub enum TrackingOption {
    AutoCleanup(bool),
    /// The period, in minutes (1), hours (2) or days (3).
    Retention(i32, u8),
}
