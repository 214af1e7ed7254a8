//! The command line: parses the arguments, calls `ops`, and prints the result. The doc comments on the arguments are
//! the text of `--help`.

mod check;
mod databases;
mod erase;
mod init;
mod logging;
mod process;
mod query;
mod replay;
mod selftest;
mod signals;
mod status;
mod tooling;
mod verify;
mod wait;

use std::{io, path::PathBuf, sync::Arc};

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use rdkafka::Offset;

pub use self::process::exit;
use self::{databases::Chosen, signals::on_signal};
use crate::{
    config::{self, ExtraSection, Needs, Pipeline},
    model::{Pattern, Result},
    ops,
};

/// Keeps Snowflake, or a second SQL Server, equal to a live SQL Server database, by way of Kafka.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  tailrace init --host db.example.com --database shop --user tailrace
  tailrace check
  tailrace run

Exit codes: 0 done, 1 failed, 2 bad usage or pipeline file, 3 stopped at a schema change, 4 the target differs from the source."
)]
struct Cli {
    /// The pipeline file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "tailrace.toml")]
    config: PathBuf,
    #[command(flatten)]
    logging: logging::Arguments,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Inspect a database, and write a pipeline file for it
    Init(init::Arguments),
    /// List everything that would stop the pipeline, and change nothing
    Check(check::Arguments),
    /// Read SQL Server and publish its changes to Kafka
    #[command(after_help = "Example:\n  tailrace source -c shop.toml")]
    Source(Service),
    /// Load the changes from Kafka into the target
    #[command(after_help = "Example:\n  tailrace sink --once")]
    Sink(Service),
    /// Run the source and the sink in one process
    #[command(after_help = "Examples:\n  tailrace run\n  tailrace run --once --log-format json")]
    Run(Service),
    /// Show each table's state and lag, as the source and the sinks last reported them
    Status(status::Arguments),
    /// Wait until the target holds everything that has been committed so far
    Wait(wait::Arguments),
    /// Print tables' events as JSON lines
    #[command(after_help = "Example:\n  tailrace tail Sales.Customer --from beginning --once")]
    Tail {
        #[command(flatten)]
        tables: Tables,
        /// Start at the topic's oldest event, or print only new ones
        #[arg(long, value_enum, default_value_t = From::End)]
        from: From,
        /// Exit after the events that are there now
        #[arg(long)]
        once: bool,
    },
    /// Ask the source to reload tables, while the others keep replicating
    #[command(after_help = "Examples:\n  tailrace snapshot Sales.Customer\n  tailrace snapshot 'Sales.*'")]
    Snapshot {
        #[command(flatten)]
        tables: Tables,
        /// Keep the rows of a CDC table out of its Debezium topic, unless that has missed changes too
        #[arg(long)]
        sink_only: bool,
    },
    /// Have the source stop reading tables, until they are resumed
    #[command(after_help = "Example:\n  tailrace pause 'Sales.*'")]
    Pause(Tables),
    /// Have the source read paused tables again, from where it stopped
    #[command(after_help = "Example:\n  tailrace resume '*'")]
    Resume(Tables),
    /// Accept a different source database or target after the pipeline file has changed
    #[command(
        after_help = "A pipeline refuses to run on another database or target than it began with, until this command accepts it.
It prints which tables will reload. Processes that still run with the earlier file exit.

Example:
  tailrace rebind -c shop.toml"
    )]
    Rebind(Chosen),
    /// List, apply or skip the schema changes at which tables are waiting
    #[command(subcommand, after_help = "Example:\n  tailrace ddl list")]
    Ddl(Ddl),
    /// Load a table's events from Kafka again, into its target or a new table
    Replay(replay::Arguments),
    /// Remove a deleted row's values from the targets for good
    Erase(erase::Arguments),
    /// Compare the target with the source, and name the rows that differ
    Verify(verify::Arguments),
    /// Test the file's servers with a temporary pipeline, and report each check's result
    Selftest(selftest::Arguments),
    #[command(name = ops::selftest::worker::COMMAND, hide = true)]
    SelftestWorker,
    /// List what the pipeline keeps in Kafka, the registry and the target's TAILRACE schema, and with --yes remove it
    #[command(
        after_help = "Target tables are kept. CDC and Change Tracking stay on, and it prints the statements that turn them off.
With --database, the pipeline goes on, and that database's rows are deleted from the targets.

Examples:
  tailrace destroy
  tailrace destroy --yes 'Scratch.*'
  tailrace destroy --yes --database tenant_17"
    )]
    Destroy {
        /// The table, as SCHEMA.TABLE or a pattern such as 'Sales.*' [default: the whole pipeline]
        table: Option<Pattern>,
        #[command(flatten)]
        databases: Chosen,
        /// Remove it permanently. Without --database, it is refused while any process of the pipeline is running
        #[arg(long)]
        yes: bool,
    },
    /// Run one SELECT on the source, and print its result or load it into Snowflake
    Query(query::Arguments),
    /// Serve the HTTP endpoint through which Snowflake's external functions query the source
    #[command(after_help = "Example:\n  tailrace functions -c functions.toml")]
    Functions,
    /// Print the completions for a shell
    #[command(
        after_help = "Example:\n  tailrace completions bash > ~/.local/share/bash-completion/completions/tailrace"
    )]
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// Print the pipeline file's JSON Schema, for editors
    #[command(after_help = "Example:\n  tailrace schema > tailrace.schema.json")]
    Schema,
}

#[derive(Args)]
struct Service {
    /// Process everything that is there now, then exit
    #[arg(long)]
    once: bool,
}

#[derive(Args)]
struct Tables {
    /// The source table, as SCHEMA.TABLE or a pattern such as 'Sales.*'
    table: Pattern,
    #[command(flatten)]
    databases: Chosen,
}

#[derive(Clone, Copy, ValueEnum)]
enum From {
    Beginning,
    End,
}

#[derive(Subcommand)]
enum Ddl {
    /// Show each waiting schema change, with the SQL that would apply it
    #[command(after_help = "Example:\n  tailrace ddl list")]
    List,
    /// Apply a table's first waiting schema change to the target, and resume
    #[command(after_help = "Examples:\n  tailrace ddl apply Sales.Customer\n  tailrace ddl apply --all")]
    Apply(Waiting),
    /// Skip a table's first waiting schema change, leave the target as it is, and resume
    #[command(after_help = "Examples:\n  tailrace ddl skip Sales.Customer\n  tailrace ddl skip --all 'Staging.*'")]
    Skip(Waiting),
}

#[derive(Args)]
struct Waiting {
    /// The source table, as SCHEMA.TABLE, or a pattern with * and ?
    #[arg(required_unless_present = "all")]
    table: Option<Pattern>,
    /// Settle every waiting change, not only the first. Without TABLE, of all tables
    #[arg(long)]
    all: bool,
}

impl Waiting {
    async fn settle(self, pipeline: &Pipeline, apply: bool) -> Result<()> {
        let decision = ops::ddl::Decision { apply, all: self.all };
        ops::ddl::settle(pipeline, self.table.as_ref(), decision, process::explain).await
    }
}

impl Command {
    /// Which sections of the pipeline file the command uses.
    fn needs(&self) -> Needs {
        use Command::*;
        let both = matches!(self, Check(_) | Run(_) | Verify(_) | Rebind(_) | Selftest(_));
        Needs {
            source: both || matches!(self, Source(_)),
            sink: both || matches!(self, Sink(_) | Ddl(_) | Replay(_) | Erase(_) | Destroy { .. }),
            webhook: matches!(self, Check(_) | Run(_) | Source(_) | Sink(_)),
        }
    }
}

/// Returns the exit code.
pub async fn main() -> u8 {
    let cli = Cli::parse();
    let logging = cli.logging;
    logging::start(&logging);
    match execute(cli).await {
        Ok(result) => {
            result.as_deref().into_iter().for_each(process::explain);
            0
        }
        Err(error) => {
            logging::fail(&logging, &error);
            error.exit_code()
        }
    }
}

fn printed(data: String) -> Result<Option<String>> {
    process::print(data);
    Ok(None)
}

/// Returns the text to print, or `None` if the command has printed its own output.
async fn execute(cli: Cli) -> Result<Option<String>> {
    let needs = cli.command.needs();
    let pipeline = || {
        let pipeline = config::load(&cli.config, needs)?;
        crate::kafka::login::prepare(&pipeline.kafka).map(|()| pipeline)
    };
    Ok(Some(match cli.command {
        Command::Source(service) | Command::Sink(service) | Command::Run(service) => {
            let (pipeline, shutdown) = (Arc::new(pipeline()?), on_signal()?);
            if needs.source && needs.sink {
                shutdown.run_until_cancelled(ops::binding::refuse_copied_file(&pipeline)).await.transpose()?;
            }
            return ops::serve::serve(pipeline, needs, service.once, shutdown).await.map(|()| None);
        }
        Command::Tail { tables: Tables { table, databases }, from, once } => {
            let from = if matches!(from, From::Beginning) { Offset::Beginning } else { Offset::End };
            let events = (&table, databases.into());
            return ops::tail::tail(&pipeline()?, events, from, once, on_signal()?, io::stdout()).await.map(|()| None);
        }
        Command::Init(arguments) => arguments.run(&cli.config).await?,
        Command::Check(arguments) if arguments.sql => {
            return arguments.run(&config::load_source_alone(&cli.config)?).await.map(|()| None);
        }
        Command::Check(arguments) => return arguments.run(&pipeline()?).await.map(|()| None),
        Command::Replay(arguments) => return arguments.run(Arc::new(pipeline()?)).await.map(|()| None),
        Command::Erase(arguments) => return arguments.run(&pipeline()?).await.map(|()| None),
        Command::Verify(arguments) => return arguments.run(&pipeline()?).await.map(|()| None),
        Command::Selftest(arguments) => return arguments.run(&cli.config, pipeline()?).await.map(|()| None),
        Command::SelftestWorker => return ops::selftest::worker::work(&cli.config, || exit(1)).await.map(|()| None),
        Command::Destroy { table, databases, yes } => {
            ops::destroy::destroy(&pipeline()?, table.as_ref(), &databases.into(), yes).await?
        }
        Command::Completions { shell } => return printed(tooling::completions(shell, Cli::command())),
        Command::Schema => return printed(tooling::schema()),
        Command::Status(arguments) => return arguments.run(&pipeline()?).await.map(|()| None),
        Command::Wait(arguments) => arguments.run(&pipeline()?).await?,
        Command::Snapshot { tables: Tables { table, databases }, sink_only } => {
            ops::requests::snapshot(&pipeline()?, (&table, databases.into()), sink_only).await?
        }
        Command::Pause(Tables { table, databases }) => {
            ops::requests::pause(&pipeline()?, (&table, databases.into())).await?
        }
        Command::Resume(Tables { table, databases }) => {
            ops::requests::resume(&pipeline()?, (&table, databases.into())).await?
        }
        Command::Rebind(databases) => ops::rebind::rebind(&pipeline()?, &databases.into()).await?,
        Command::Ddl(Ddl::List) => ops::ddl::list(&pipeline()?).await?,
        Command::Ddl(Ddl::Apply(waiting)) => return waiting.settle(&pipeline()?, true).await.map(|()| None),
        Command::Ddl(Ddl::Skip(waiting)) => return waiting.settle(&pipeline()?, false).await.map(|()| None),
        Command::Query(arguments) => return arguments.run(&cli.config).await.map(|()| None),
        Command::Functions => {
            let file = config::load_direct(&cli.config, ExtraSection::Functions)?;
            return ops::query::functions::serve(file, on_signal()?).await.map(|()| None);
        }
    }))
}
