//! The command line: a thin face on `app`.

mod center_cuts;
mod demo;
mod jobs;
mod logs;
mod operations;
mod remote;
mod signals;
mod status;
mod table;
#[cfg(windows)]
mod windows;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};
use rowgate_adapters::database::Kind;
use serde::Serialize;

use crate::app::Code;
use crate::app::{self, App};
use crate::engine::Mode;
use crate::http::Server;
use crate::store::migration_sql;
use crate::{Error, Result};

/// Moves business documents out of an ERP's tables, through a ledger that always adds up.
#[derive(Parser)]
#[command(
    name = "rowgate",
    version,
    after_help = "Exit status: 0 all done, 1 could not run, 2 wrong call, 3 something failed or still waits."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The configuration; relative paths in it are relative to it
    #[arg(long, global = true, value_name = "FILE", default_value = "rowgate.toml")]
    config: PathBuf,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    log: logs::Log,
    /// Run under Windows' service manager
    #[cfg(windows)]
    #[arg(long, global = true)]
    windows_service: bool,
    #[arg(skip)]
    code: Code,
    #[arg(skip)]
    app: OnceLock<Arc<App>>,
}

#[derive(Subcommand)]
enum Command {
    /// Build a small ERP in SQLite and export its orders
    Demo {
        /// A new or empty folder [default: rowgate-demo]
        dir: Option<PathBuf>,
        /// Go on with a live trickle of orders, and print the link to the console
        #[arg(long)]
        serve: bool,
    },
    /// Write a rowgate.toml for a table and those below it, and the SQL for a trigger table
    Init {
        /// Such as sqlite:erp.db or postgres://app@127.0.0.1/erp
        url: String,
        table: String,
    },
    /// Test the configuration, connections, tables, grants and indexes, and print each route's guarantee
    Check,
    /// Print the message of one root row, and change nothing
    Preview(app::PreviewQuery),
    /// Create or upgrade rowgate's tables
    Migrate {
        /// Only print the SQL, for a DBA
        #[arg(long, value_name = "DATABASE_KIND", ignore_case = true, value_parser = database_kind())]
        print: Option<Kind>,
    },
    /// Run the routes, and executions that have been started
    Serve {
        /// This node's id [default: the host's name]
        #[arg(long, value_name = "ID", env = "ROWGATE_NODE")]
        node: Option<String>,
        /// Do what is due, then exit
        #[arg(long)]
        once: bool,
    },
    /// Show totals, failures, outages, and trigger rows that are not being sent
    Status,
    /// List failed and waiting records by their reason
    Failures(app::FailureQuery),
    /// Follow one key from its trigger rows through each attempt to its delivery
    Trace(app::TraceQuery),
    /// Print a record's payload
    Show(app::RecordName),
    /// Try a route's failed records again
    Retry(app::Retry),
    /// Replace a failed record's payload, and try it again
    Edit {
        #[command(flatten)]
        record: app::RecordName,
        /// The new XML or JSON
        file: PathBuf,
        /// Why, for the record
        #[arg(long)]
        note: Option<String>,
    },
    /// Give up on failed records, so that those held behind them go on
    Skip(app::Skip),
    /// Send delivered records again, under new ids
    Replay(app::Replay),
    /// List what operators have done
    Actions,
    /// Prove that trigger rows, ledger and totals agree, or list where they do not
    Reconcile,
    /// Remove records that are resolved and old, in small batches
    Purge(app::Purge),
    /// Print a description of the configuration or the API
    Describe { what: Description },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the XML Schema of a mapping's messages
    Schema { mapping: String },
    /// Load, run and steer center-cuts
    #[command(subcommand)]
    Cc(Box<center_cuts::Command>),
    /// Run and steer batch jobs
    #[command(subcommand)]
    Job(Box<jobs::Command>),
    /// Draw numbers from a sequencer
    #[command(subcommand)]
    Seq(SeqCommand),
    /// Write a rowgate.toml from ProObject's settings, and list what it cannot carry over
    ImportProobject {
        /// ProObject's home, or a folder with its settings
        dir: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Description {
    /// The JSON Schema of rowgate.toml
    Schema,
    /// Every setting, as Markdown
    Reference,
    /// The API, as OpenAPI
    Openapi,
}

#[derive(Subcommand)]
enum SeqCommand {
    /// Print the next numbers, one on each line
    Next {
        /// A sequencer, or a service whose usual one is meant
        id: String,
        #[arg(long, value_name = "N", default_value_t = 1)]
        count: usize,
    },
}

fn database_kind() -> impl TypedValueParser<Value = Kind> {
    let named =
        |name: String| Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&name)).ok_or("unknown");
    PossibleValuesParser::new(Kind::ALL.map(Kind::name)).try_map(named)
}

/// Runs the command line, and returns its exit status.
pub fn main(code: Code) -> ExitCode {
    let cli = Cli { code, ..Cli::parse_from(std::env::args_os().map(remote::respelt)) };
    let _fail_points = fail::has_failpoints().then(fail::FailScenario::setup);
    #[cfg(windows)]
    if cli.windows_service {
        let started = windows::run_as_service(Box::new(move || cli.run_to_end()));
        return started
            .map_or_else(|error| wrong_call(format!("not started as a service: {error}")), |()| ExitCode::SUCCESS);
    }
    cli.run_to_end().into()
}

impl Cli {
    /// Returns the exit status.
    fn run_to_end(&self) -> u8 {
        let logging = self.log.start(!matches!(self.command, Command::Demo { .. }));
        let result = logging.and_then(|()| tokio::runtime::Runtime::new().map_err(Error::other)).and_then(|runtime| {
            let result = runtime.block_on(self.run());
            self.app.get().into_iter().for_each(|app| runtime.block_on(app.close()));
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            result
        });
        match result.inspect_err(|error| self.log.fatal(error)) {
            Ok(true) => 0,
            Ok(false) => 3,
            Err(Error::Request(_)) => 2,
            Err(_) => 1,
        }
    }

    /// Returns whether all is done.
    async fn run(&self) -> Result<bool> {
        let app = || self.app();
        match &self.command {
            Command::Demo { dir, serve: false } => self.show(&app::demo(dir.clone()).await?)?,
            Command::Demo { dir, serve: true } => demo::serve(&app::demo(dir.clone()).await?.directory).await?,
            Command::Init { url, table } => self.show(&app::init(url, table, &self.config).await?)?,
            Command::Check => {
                app()?.request_login_attempts();
                let findings = app()?.check().await;
                self.show(&findings)?;
                if findings.0.iter().any(|finding| finding.level == app::Level::Error) {
                    return Err(Error::other("the configuration cannot run as it is"));
                }
            }
            Command::Preview(query) => self.show(&app()?.preview(query).await?)?,
            Command::Failures(query) => self.show(&app()?.failures(query).await?)?,
            Command::Trace(query) => self.show(&app()?.trace(query).await?)?,
            Command::Show(name) => self.show(&app()?.record(name).await?)?,
            Command::Retry(retry) => return self.resolved(app()?.retry(retry, &operator()).await?),
            Command::Skip(skip) => return self.resolved(app()?.skip(skip, &operator()).await?),
            Command::Replay(replay) => return self.resolved(app()?.replay(replay, &operator()).await?),
            Command::Edit { record, file, note } => {
                let text =
                    std::fs::read(file).map_err(|error| error.to_string()).and_then(|bytes| crate::xml::decode(&bytes));
                let payload = text.map_err(|why| Error::other(format!("cannot read {}: {why}", file.display())))?;
                let edit =
                    app::Edit { route: record.route.clone(), id: record.id.clone(), payload, note: note.clone() };
                return self.resolved(app()?.edit(&edit, &operator()).await?);
            }
            Command::Actions => self.show(&Each(app()?.actions().await?))?,
            Command::Reconcile => {
                let report = app()?.reconcile().await?;
                return self.show(&report).map(|()| report.disagreements == 0);
            }
            Command::Purge(purge) => self.show(&app()?.purge(purge, &operator()).await?)?,
            Command::Describe { what: Description::Schema } => print(&format!("{:#}\n", crate::config::json_schema()))?,
            Command::Describe { what: Description::Reference } => print(&crate::config::reference())?,
            Command::Describe { what: Description::Openapi } => print(&format!("{:#}\n", crate::http::openapi()))?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut <Self as clap::CommandFactory>::command(), "rowgate", &mut script);
                print(&String::from_utf8_lossy(&script))?;
            }
            Command::Migrate { print: Some(kind) } => print(&migration_sql(*kind))?,
            Command::Migrate { print: None } => self.show(&Each(app()?.migrate().await?))?,
            Command::Serve { node, once: false } => {
                let app = app()?;
                serve(&app, node.as_deref(), Server::bind(&app).await?).await?;
            }
            Command::Serve { node, once: true } => {
                let (app, stop) = (app()?, signals::stop_on_signal()?);
                let left = app.serve(node.as_deref(), Mode::Once, stop.clone()).await?;
                let report = app.status().await?;
                self.show(&report)?;
                return Ok(!left && !stop.is_cancelled() && report.is_all_done());
            }
            Command::Cc(command) => return command.run(self, &app()?).await,
            Command::Job(command) => return command.run(self).await,
            Command::Seq(SeqCommand::Next { id, count }) => self.print_numbers(id, *count).await?,
            Command::ImportProobject { dir } => self.show(&app::import_proobject(dir, &self.config)?)?,
            Command::Schema { mapping } => print(&app()?.schema(mapping).await?)?,
            Command::Status => self.show(&app()?.status().await?)?,
        }
        Ok(true)
    }

    fn app(&self) -> Result<Arc<App>> {
        let app = App::load(&self.config, self.code.clone())?;
        Ok(self.app.get_or_init(|| app).clone())
    }

    async fn print_numbers(&self, id: &str, count: usize) -> Result<()> {
        const AT_ONCE: usize = 100_000;
        let app = self.app()?;
        for first in (0..count).step_by(AT_ONCE) {
            let numbers = app.next_numbers(id, AT_ONCE.min(count - first)).await?;
            print(&numbers.iter().map(|number| format!("{number}\n")).collect::<String>())?;
        }
        Ok(())
    }

    fn resolved(&self, report: app::Resolved) -> Result<bool> {
        self.show(&report).map(|()| report.left.is_empty())
    }

    fn done(&self, report: &(impl Serialize + Display)) -> Result<bool> {
        self.show(report).map(|()| true)
    }

    fn show(&self, report: &(impl Serialize + Display)) -> Result<()> {
        if self.json {
            print(&(serde_json::to_string_pretty(report).map_err(Error::other)? + "\n"))
        } else {
            print(&report.to_string())
        }
    }
}

async fn serve(app: &Arc<App>, node_id: Option<&str>, server: Option<Server>) -> Result<()> {
    tokio::select! {
        served = app.serve(node_id, Mode::Serve, signals::stop_on_signal()?) => served.map(drop),
        Some(error) = futures_util::future::OptionFuture::from(server.map(Server::serve)) => Err(error),
    }
}

/// Who is at the command line, as actions are recorded.
fn operator() -> String {
    let user = std::env::var("USER").or_else(|_| std::env::var("USERNAME")).unwrap_or("someone".into());
    format!("{user}@{}", gethostname::gethostname().to_string_lossy())
}

fn wrong_call(why: String) -> ! {
    <Cli as clap::CommandFactory>::command().error(clap::error::ErrorKind::InvalidValue, why).exit()
}

/// Milliseconds since 1970 as the machine's local time.
fn time(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// A reader that has seen enough, as `head` does, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::other(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// Several reports, one after another.
#[derive(Serialize)]
struct Each<T>(Vec<T>);

impl<T: Display> Display for Each<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|report| report.fmt(f))
    }
}
