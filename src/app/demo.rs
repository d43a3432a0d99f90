//! `demo`: the `orders_out` sample, built and run in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rowgate_adapters::Row;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{App, StatusReport};
use crate::engine::Mode;
use crate::sql::{Database, DatabaseSettings, Roles, sql};
use crate::{Error, Result};

const ERP: &str = include_str!("../../samples/orders_out/erp.sql");
const FILES: [(&str, &str); 3] = [
    ("erp.sql", ERP),
    ("mend.sql", include_str!("../../samples/orders_out/mend.sql")),
    ("rowgate.toml", include_str!("../../samples/orders_out/rowgate.toml")),
];

/// For each order: its head, its lines, and the statuses of its trigger rows.
const ORDERS: &str = "SELECT h.order_no, h.customer, h.total, (SELECT COUNT(*) FROM order_line l WHERE l.order_no = h.order_no), \
        (SELECT group_concat(t.status, ' ') FROM triggers t WHERE root.rowkey IN (t.rowkey, t.parentrowkey)) \
    FROM order_head h JOIN triggers root ON root.tablename = 'order_head' AND root.tablekey = h.order_no ORDER BY h.order_no";

#[derive(Debug, Serialize)]
pub struct Demo {
    pub directory: PathBuf,
    /// Order number, customer, total, lines, and trigger statuses before and after.
    pub orders: Vec<Vec<String>>,
    pub files: Vec<PathBuf>,
    /// The first file's content.
    pub message: String,
    pub status: StatusReport,
}

/// Never touches what is there: without a `directory` it takes the first free `rowgate-demo…`.
pub async fn demo(directory: Option<PathBuf>) -> Result<Demo> {
    let mut names =
        std::iter::once("rowgate-demo".into()).chain((2..).map(|n| PathBuf::from(format!("rowgate-demo-{n}"))));
    let directory = directory.or_else(|| names.find(|name| !name.exists())).unwrap_or_default();
    let in_directory = |error| Error::other(format!("cannot build the demo in {}: {error}", directory.display()));
    lay_out(&directory).map_err(in_directory)?;

    let roles = Roles { is_store: true, ..Roles::default() };
    let erp =
        Database::new("erp", &DatabaseSettings::from_file_name("erp.db"), &directory, Duration::from_secs(10), roles)?;
    let mut session = erp.reader().await?;
    session.script(ERP).await?;
    let before: Vec<Row> = session.fetch(sql!(ORDERS)).await?;
    let app = App::load(&directory.join("rowgate.toml"), Default::default())?;
    app.serve(Some("demo"), Mode::Once, CancellationToken::new()).await?;
    let after: Vec<Row> = session.fetch(sql!(ORDERS)).await?;

    let line = |(before, mut after): (Row, Row)| {
        before.into_iter().chain(after.pop()).map(|value| value.into_text().unwrap_or_default()).collect()
    };
    let files = messages(&directory).map_err(in_directory)?;
    let message = files.first().map(fs::read_to_string).transpose().map_err(in_directory)?.unwrap_or_default();
    Ok(Demo {
        orders: before.into_iter().zip(after).map(line).collect(),
        files,
        message,
        status: app.status().await?,
        directory,
    })
}

fn lay_out(directory: &Path) -> std::io::Result<()> {
    fs::create_dir_all(directory)?;
    if fs::read_dir(directory)?.next().is_some() {
        return Err(std::io::Error::other("it is not empty; name a new folder"));
    }
    FILES.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))
}

fn messages(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files =
        fs::read_dir(directory.join("out"))?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// The demo's ERP with orders trickling in, for the console.
pub struct LiveDemo {
    pub app: Arc<App>,
    pub token: String,
    erp: Database,
}

impl LiveDemo {
    pub async fn new(directory: &Path) -> Result<Self> {
        let (token, path) = (uuid::Uuid::new_v4().simple().to_string(), directory.join("live.toml"));
        let more = include_str!("../../samples/orders_out/live.toml").replace("TOKEN", &token);
        super::write_new(&[(path.clone(), FILES[2].1.to_owned() + &more)])?;
        let app = App::load(&path, Default::default())?;
        let demo = Self { erp: app.store_database().clone(), app, token };
        demo.add_order().await.map(|()| demo)
    }

    async fn add_order(&self) -> Result<()> {
        let mut transaction = self.erp.begin(rowgate_adapters::database::Access::Write).await?;
        transaction.script(include_str!("../../samples/orders_out/trickle.sql")).await?;
        transaction.commit("demo").await
    }

    /// The pace swells and ebbs, and ends after some hours so that a forgotten demo fills no disk.
    pub async fn trickle(&self) -> Result<()> {
        for order in 0..100_000 {
            tokio::time::sleep(Duration::from_secs_f64(0.2 + 0.12 * (f64::from(order) / 25.0).sin())).await;
            self.add_order().await?;
        }
        std::future::pending().await
    }
}
