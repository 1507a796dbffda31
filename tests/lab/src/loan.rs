//! Lends labs to scenarios, and uses a lab again after its scenario has ended.
//!
//! Starting an API server takes about 4 seconds of CPU, which is more than most scenarios need for everything else. A
//! lab that comes back therefore keeps its etcd and its API server. Its keys in etcd are put back to what they were at
//! the start, which the API server sees as ordinary changes, and its other components are started afresh.

use std::{
    collections::HashSet,
    fs,
    ops::Deref,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use crate::{Lab, Options, etcd::Contents, wait};

/// The folders in etcd whose objects change how the API server itself behaves. The API server applies such a change
/// after a delay that cannot be observed, so a lab in which one of them has changed is not used again.
const CONFIGURATION: [&str; 8] = [
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "flowschemas",
    "mutatingwebhookconfigurations",
    "prioritylevelconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "validatingwebhookconfigurations",
];
/// The keys in which the API server keeps its own books, and which it goes on writing.
const BOOKKEEPING: [&str; 3] = ["ipaddresses/", "leases/kube-system/apiserver-", "ranges/"];
/// An idle API server still uses some CPU, so no more labs than this wait for a scenario.
const MOST_IDLE: usize = 4;

static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

/// A lab, together with what it was like when it had just started.
struct Reusable {
    lab: Lab,
    options: Options,
    contents: Contents,
    files: HashSet<PathBuf>,
    is_retired: AtomicBool,
}

/// A lab that belongs to one borrower until this value is dropped.
pub struct Loan(Option<Reusable>);

impl Loan {
    /// Returns a lab that is in the state in which [`Lab::start`] returns one.
    pub fn take(options: Options) -> Result<Self> {
        let options = Options { one_core: true, ..options };
        while let Some(mut idle) = take_an_idle_lab(options) {
            if idle.reset().is_ok() {
                idle.lab.start_the_other_components(options)?;
                return Ok(Self(Some(idle)));
            }
        }
        // Starting a lab takes a whole core, so one starts at a time, and leaves the other cores to the scenarios.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        let lab = Lab::start(options)?;
        // A lab without decant's CRDs is lent in order to install some, after which it could not be used again.
        let is_retired = AtomicBool::new(!options.install);
        Ok(Self(Some(Reusable { contents: lab.etcd.contents()?, files: files_of(&lab)?, is_retired, options, lab })))
    }

    /// Makes sure that the lab is not lent again. Call this before giving its credentials to a program that outlives
    /// the loan.
    pub fn retire(&self) {
        self.0.iter().for_each(|lent| lent.is_retired.store(true, Ordering::Relaxed));
    }
}

/// Takes an idle lab whose API server was started as `options` asks.
fn take_an_idle_lab(options: Options) -> Option<Reusable> {
    let mut idle = IDLE.lock();
    let position = idle.iter().position(|idle| Options { bare: options.bare, ..idle.options } == options)?;
    Some(idle.remove(position))
}

fn files_of(lab: &Lab) -> Result<HashSet<PathBuf>> {
    fs::read_dir(lab.sandbox.path(""))?.map(|entry| Ok(entry?.path())).collect()
}

fn is_under(prefixes: &[&str], key: &str) -> bool {
    prefixes.iter().any(|prefix| key.trim_start_matches("/registry/").starts_with(prefix))
}

impl Reusable {
    /// Undoes what the last borrower did, or fails if that cannot be done.
    fn reset(&self) -> Result<()> {
        let Self { lab, contents, files, .. } = self;
        ensure!(lab.api.is_ready(), "the API server has been stopped");
        // A request of the last borrower may still arrive, so the comparison is repeated until it finds nothing.
        wait::until("etcd to stay as it was put back", || {
            let now = lab.etcd.contents()?;
            let keys: HashSet<_> = now.keys().chain(contents.keys()).collect();
            let has_changed = |key: &&String| now.get(*key) != contents.get(*key) && !is_under(&BOOKKEEPING, key);
            let changed: Vec<_> = keys.into_iter().filter(has_changed).collect();
            ensure!(!changed.iter().any(|key| is_under(&CONFIGURATION, key)), "the API server has been reconfigured");
            lab.etcd.put_back(&changed, contents)?;
            Ok(changed.is_empty().then_some(()))
        })?;
        for added in files_of(lab)?.difference(files) {
            if added.is_dir() { fs::remove_dir_all(added)? } else { fs::remove_file(added)? }
        }
        lab.clear_audit()
    }
}

impl Deref for Loan {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0.as_ref().expect("a loan has its lab until it is dropped").lab
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let is_fit = |lent: &Reusable| !lent.is_retired.load(Ordering::Relaxed) && !std::thread::panicking();
        let Some(mut returned) = self.0.take().filter(is_fit) else { return };
        returned.lab.stop_the_other_components();
        let mut idle = IDLE.lock();
        if idle.len() < MOST_IDLE {
            idle.push(returned);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::{self, DRAINS, NODES, Object};

    #[test]
    fn a_lab_is_lent_again_as_it_was_at_first_unless_its_api_server_was_reconfigured() {
        const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/decant-surge";
        let options = Options { install: true, bare: true, ..Options::default() };
        let first = Loan::take(options).unwrap();
        let (server, file) = (first.server.clone(), first.sandbox.write("left", "").unwrap());
        first.api.create(&objects::node("a")).unwrap();
        first.api.create(&objects::drain("a", "a").with(json!({"metadata": {"finalizers": ["lab/stay"]}}))).unwrap();
        first.api.delete(ROLE).unwrap();
        drop(first);

        let second = Loan::take(options).unwrap();
        assert_eq!(second.server, server);
        assert!(second.api.list(NODES).unwrap().is_empty() && second.api.list(DRAINS).unwrap().is_empty());
        assert!(second.api.get(ROLE).unwrap().is_some() && !file.exists());
        second.kubectl(&["delete", "crd", "machines.decant.dev"]).unwrap();
        drop(second);

        assert_ne!(Loan::take(options).unwrap().server, server);
    }
}
