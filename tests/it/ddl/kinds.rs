//! Every kind of change, each on a table of its own, with what it makes of the target.

use crate::harness::{Fixture, Query};

/// In its SQL, `$` stands for the table's name.
pub struct Kind {
    name: &'static str,
    /// Makes the table, which has the columns `id` and `v`.
    create: &'static [Step],
    change: &'static [Step],
    /// What its DDL events say, in order.
    pub announced: &'static [&'static str],
    /// The target at the change, if the default rule holds it there, and past it.
    pub held: Option<&'static str>,
    pub applied: &'static str,
    pub ignored: &'static str,
}

enum Step {
    Sql(&'static str),
    Create(&'static str),
    Capture,
    CaptureAgain,
    StopCapturing,
}

use Step::{Capture, CaptureAgain, Create, Sql, StopCapturing};

const THIRD_ROW: Step = Sql("INSERT $ (id, v) VALUES (3, '3')");
const TWO_ROWS: &str = "ID, V VARCHAR: 1|1 2|2";
const THREE_ROWS: &str = "ID, V VARCHAR: 1|1 2|2 3|3";
/// A capture instance takes its unread changes with it.
const FIRST_ROW: &str = "ID, V VARCHAR: 1|1";

const PLAIN: Kind = Kind {
    name: "",
    create: &[Create("id int PRIMARY KEY, v varchar(9)")],
    change: &[],
    announced: &[],
    held: Some(TWO_ROWS),
    applied: THREE_ROWS,
    ignored: THREE_ROWS,
};

pub const KINDS: [Kind; 13] = [
    Kind {
        name: "added",
        change: &[Sql("ALTER TABLE $ ADD note int"), Sql("INSERT $ VALUES (3, '3', 9)"), CaptureAgain],
        announced: &["ADD_COLUMN"],
        applied: "ID, V VARCHAR, NOTE: 1|1|NULL 2|2|NULL 3|3|9",
        ..PLAIN
    },
    Kind {
        name: "dropped",
        change: &[Sql("ALTER TABLE $ DROP COLUMN v"), Sql("INSERT $ VALUES (3)")],
        announced: &["DROP_COLUMN"],
        applied: "ID, V VARCHAR: 1|1 2|2 3|NULL",
        ignored: "ID, V VARCHAR: 1|1 2|2 3|NULL",
        ..PLAIN
    },
    Kind {
        name: "added_again",
        change: &[Sql("ALTER TABLE $ DROP COLUMN v"), Sql("ALTER TABLE $ ADD v varchar(9)"), THIRD_ROW, CaptureAgain],
        announced: &["DROP_COLUMN", "ADD_COLUMN"],
        applied: "ID, V_TR_OLD_4 VARCHAR, V VARCHAR: 1|1|NULL 2|2|NULL 3|NULL|3",
        ignored: "ID, V VARCHAR: 1|1 2|2 3|NULL",
        ..PLAIN
    },
    Kind {
        name: "widened",
        create: &[Create("id int PRIMARY KEY, v decimal(5,1)")],
        change: &[Sql("ALTER TABLE $ ALTER COLUMN v decimal(9,1)"), THIRD_ROW],
        announced: &["ALTER_COLUMN"],
        held: Some("ID, V NUMBER(5,1): 1|1.0 2|2.0"),
        applied: "ID, V NUMBER(9,1): 1|1.0 2|2.0 3|3.0",
        ignored: "ID, V NUMBER(5,1): 1|1.0 2|2.0 3|3.0",
    },
    Kind {
        name: "retyped",
        change: &[Sql("ALTER TABLE $ ALTER COLUMN v int"), THIRD_ROW],
        announced: &["ALTER_COLUMN"],
        applied: "ID, V_TR_OLD_3 VARCHAR, V: 1|1|1 2|2|2 3|NULL|3",
        ..PLAIN
    },
    Kind {
        name: "required",
        change: &[Sql("ALTER TABLE $ ALTER COLUMN v varchar(9) NOT NULL"), THIRD_ROW],
        announced: &["ALTER_COLUMN"],
        ..PLAIN
    },
    Kind {
        name: "column_renamed",
        create: &[Create("id int PRIMARY KEY, v varchar(9)"), Sql("ALTER TABLE $ ADD note int")],
        change: &[Sql("EXEC sp_rename '$.note', 'memo', 'COLUMN'")],
        announced: &["RENAME_COLUMN"],
        // A rename has no LSN, so it is announced as soon as it is seen.
        held: Some("ID, V VARCHAR, NOTE: 1|1|NULL"),
        applied: "ID, V VARCHAR, MEMO: 1|1|NULL 2|2|NULL",
        ignored: "ID, V VARCHAR, NOTE: 1|1|NULL 2|2|NULL",
    },
    Kind {
        name: "rekeyed",
        create: &[Create("id int NOT NULL CONSTRAINT $_id UNIQUE, v varchar(9) NOT NULL")],
        change: &[
            Sql("CREATE UNIQUE INDEX $_v ON $ (v)"),
            Sql("ALTER TABLE $ DROP CONSTRAINT $_id"),
            Sql("INSERT $ VALUES (2, '3')"),
        ],
        announced: &["KEY"],
        applied: "ID, V VARCHAR: 1|1 2|2 2|3",
        ignored: "ID, V VARCHAR: 1|1 2|2 2|3",
        ..PLAIN
    },
    Kind {
        name: "table_renamed",
        change: &[Sql("EXEC sp_rename '$', '$_too'")],
        announced: &["RENAME"],
        applied: TWO_ROWS,
        ignored: TWO_ROWS,
        ..PLAIN
    },
    Kind {
        name: "table_dropped",
        change: &[Sql("DROP TABLE $")],
        announced: &["DROP"],
        held: Some(FIRST_ROW),
        applied: FIRST_ROW,
        ignored: FIRST_ROW,
        ..PLAIN
    },
    Kind {
        name: "recreated",
        // In another order, so that the old column ids would mislead.
        change: &[Sql("DROP TABLE $"), Create("v varchar(9), note int, id int PRIMARY KEY"), THIRD_ROW],
        announced: &["DROP", "ADD_COLUMN"],
        held: Some(FIRST_ROW),
        applied: "ID, V VARCHAR, NOTE: 3|3|NULL",
        ignored: "ID, V VARCHAR: 3|3",
        ..PLAIN
    },
    Kind {
        name: "truncated",
        change: &[StopCapturing, Sql("TRUNCATE TABLE $"), Capture, THIRD_ROW],
        held: None,
        applied: "ID, V VARCHAR: 3|3",
        ignored: "ID, V VARCHAR: 3|3",
        ..PLAIN
    },
    Kind {
        name: "other",
        change: &[Sql("ALTER TABLE $ ADD CONSTRAINT $_default DEFAULT '3' FOR v"), Sql("INSERT $ (id) VALUES (3)")],
        announced: &["OTHER"],
        held: None,
        ..PLAIN
    },
];

impl Kind {
    pub fn table(&self) -> String {
        format!("dbo.{}", self.name)
    }

    /// Each row's `v` is its `id`.
    pub fn insert(&self, f: &Fixture, ids: impl IntoIterator<Item = u32>) {
        let rows: Vec<String> = ids.into_iter().map(|id| format!("({id}, '{id}')")).collect();
        f.source.execute(&format!("INSERT {} (id, v) VALUES {}", self.name, rows.join(", ")));
    }

    pub fn create(&self, f: &Fixture) {
        self.take(f, self.create);
    }

    pub fn change(&self, f: &Fixture) {
        self.take(f, self.change);
    }

    fn take(&self, f: &Fixture, steps: &[Step]) {
        let table = self.table();
        for step in steps {
            match step {
                Sql(sql) => f.source.execute(&sql.replace('$', self.name)),
                Create(columns) => f.source.create(&table, &columns.replace('$', self.name)),
                Capture => f.source.capture(&table, ""),
                CaptureAgain => f.capture_again(&table),
                StopCapturing => f.source.stop_capturing(&table),
            }
        }
    }
}
