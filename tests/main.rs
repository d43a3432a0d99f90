//! The one integration binary. A test whose server or data is absent is listed as ignored.

#[cfg(unix)]
mod availability;
mod center_cuts;
mod conformance;
mod faults;
mod jobs;
mod operations;
mod recovery;
mod rig;
mod safeguards;
mod scenarios;
mod stores;
mod transports;

fn main() -> std::process::ExitCode {
    let mut suite = rig::Suite::default();
    faults::register(&mut suite);
    #[cfg(unix)]
    availability::register(&mut suite);
    conformance::register(&mut suite);
    scenarios::register(&mut suite);
    center_cuts::register(&mut suite);
    jobs::register(&mut suite);
    operations::register(&mut suite);
    transports::register(&mut suite);
    safeguards::register(&mut suite);
    stores::register(&mut suite);
    recovery::register(&mut suite);
    suite.run()
}
