//! What a sink remembers about each target table. A state is stored as JSON in the target's state table, and is
//! committed in the same transaction as the rows that it describes.

mod checked;
mod column;
pub(super) mod sentinels;
mod table;
mod tenants;
pub(super) mod unique_index;

pub use self::{
    column::{ActualColumn, ActualColumns, Attributes, Retired, TargetColumn},
    sentinels::Sentinels,
    table::{
        COMMIT_TIME, COPY_COLUMNS, EARLIER_STREAM, FirstLoad, OWN_COLUMN_ID, States, Stored, TableState, offsets_text,
    },
    tenants::{PendingReload, SetAside, TenantsState},
    unique_index::UniqueIndex,
};
