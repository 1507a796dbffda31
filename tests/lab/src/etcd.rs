//! Runs the lab's etcd, and changes etcd directly without the API server's knowledge: by writing keys, by compacting,
//! and by restoring a backup.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Lab,
    objects::Object,
    process::{Process, Sandbox, Signal},
    wait,
};

/// By default, etcd accepts this many operations in a transaction.
const TRANSACTION_LIMIT: usize = 128;

pub(crate) struct Etcd {
    url: String,
    data: PathBuf,
    command: Mutex<Command>,
    process: Mutex<Option<Process>>,
}

/// A copy of etcd's data directory.
pub struct Backup(PathBuf);

/// Every key that the API server has stored, with its value in Base64.
pub(crate) type Contents = HashMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    /// etcd's revision goes back to the revision of the backup.
    Plain,
    /// etcd's revision is raised past every revision that was used before, and the older revisions are compacted, as in
    /// a restore with `--bump-revision`.
    Bumped,
}

impl Etcd {
    pub(crate) fn process_id(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Process::id)
    }

    /// Starts etcd with `command`, which must be configured to serve `url` and to keep its data in the folder `data`.
    pub fn start(sandbox: &Arc<Sandbox>, mut command: Command, url: String, data: PathBuf) -> Result<Self> {
        let process = Some(sandbox.spawn("etcd", &mut command)?).into();
        Ok(Self { url, data, command: command.into(), process })
    }

    pub fn log_if_ended(&self) -> Option<String> {
        self.process.lock().as_ref().filter(|process| process.exit_status().is_some()).map(Process::log)
    }

    fn call(&self, method: &str, body: &Value) -> Result<Value> {
        let request = ureq::post(format!("{}/v3/kv/{method}", self.url)).config().proxy(None).build();
        Ok(serde_json::from_str(&request.send(body.to_string())?.body_mut().with_config().read_to_string()?)?)
    }

    fn revision(&self) -> Result<u64> {
        Ok(self.call("range", &json!({"key": BASE64_STANDARD.encode("/")}))?.text("/header/revision").parse()?)
    }

    /// Writes `value` to `key`, and returns etcd's new revision.
    pub fn put(&self, key: &str, value: &str) -> Result<u64> {
        let body = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        Ok(self.call("put", &body)?.text("/header/revision").parse()?)
    }

    pub fn contents(&self) -> Result<Contents> {
        let [key, range_end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let entry = |entry: &Value| {
            Ok((String::from_utf8(BASE64_STANDARD.decode(entry.text("/key"))?)?, entry.text("/value").to_owned()))
        };
        self.call("range", &json!({"key": key, "range_end": range_end}))?.each("/kvs").iter().map(entry).collect()
    }

    /// Gives each of `keys` the value that it has in `contents`, and deletes the keys that have none there.
    pub fn put_back(&self, keys: &[&String], contents: &Contents) -> Result<()> {
        let operation = |key: &&String| match (BASE64_STANDARD.encode(key), contents.get(*key)) {
            (key, Some(value)) => json!({"requestPut": {"key": key, "value": value}}),
            (key, None) => json!({"requestDeleteRange": {"key": key}}),
        };
        keys.chunks(TRANSACTION_LIMIT).try_for_each(|keys| {
            self.call("txn", &json!({"success": keys.iter().map(operation).collect::<Vec<_>>()})).map(drop)
        })
    }

    /// Writes the objects as the API server would have stored them, in one transaction.
    fn put_objects(&self, objects: &[Value]) -> Result<()> {
        let put = |object: &Value| {
            let folder = match object.text("/kind") {
                "Node" => "minions".into(),
                "Service" => "services/specs".into(),
                kind => format!("{}s", kind.to_lowercase()),
            };
            let key = format!("/registry/{folder}/{}/{}", object.text("/metadata/namespace"), object.name());
            let (key, value) = (key.replace("//", "/"), object.to_string());
            json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}})
        };
        self.call("txn", &json!({"success": objects.iter().map(put).collect::<Vec<_>>()})).map(drop)
    }

    /// Deletes these namespaces but not their contents, so that the API server creates them again with new UIDs.
    pub fn delete_namespaces(&self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| {
            let key = json!({"key": BASE64_STANDARD.encode(format!("/registry/namespaces/{name}"))});
            wait::until("etcd", || {
                Ok((self.log_if_ended().is_some() || self.call("deleterange", &key).is_ok()).then_some(()))
            })
        })
    }

    fn compact(&self) -> Result<()> {
        self.call("compaction", &json!({"revision": self.revision()?, "physical": true})).map(drop)
    }

    pub fn back_up(&self, to: PathBuf) -> Result<Backup> {
        let process = self.process.lock();
        let process = process.as_ref().context("etcd is not running")?;
        process.signal(Signal::STOP);
        let copied = copy_folder(&self.data, &to);
        process.signal(Signal::CONT);
        copied.map(|()| Backup(to))
    }
}

impl Backup {
    pub(crate) fn copy_to(&self, to: &Path) -> Result<()> {
        copy_folder(&self.0, to)
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    ensure!(Command::new("cp").arg("-a").arg(from).arg(to).status()?.success(), "cannot copy etcd's data");
    Ok(())
}

impl Lab {
    /// Stores objects of built-in kinds, with their statuses, while the API server is stopped. For a large cluster this
    /// is many times faster than creating each object.
    pub fn store_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        self.stop_api_server();
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let mut stamped = objects.into_iter().map(|object| {
            object.with(json!({"metadata": {"uid": format!("{:032x}", fastrand::u128(..)), "creationTimestamp": now}}))
        });
        let next_batch = || Some(stamped.by_ref().take(TRANSACTION_LIMIT).collect::<Vec<_>>());
        let mut batches = std::iter::from_fn(next_batch).take_while(|batch| !batch.is_empty());
        batches.try_for_each(|batch| self.etcd.put_objects(&batch))?;
        self.start_api_server()
    }

    /// Compacts etcd up to the current revision, so that etcd can resume no watch from an earlier revision.
    pub fn compact_etcd(&self) -> Result<()> {
        self.etcd.compact()
    }

    pub fn back_up_etcd(&self) -> Result<Backup> {
        let path = self.sandbox.path(&format!("backup-{:08x}", fastrand::u32(..)));
        self.etcd.back_up(path)
    }

    /// Restores etcd from `backup`, and restarts the control plane. The lab's own watches start over, but other
    /// clients, such as a running decant, are not told about the restore.
    pub fn restore_etcd(&self, backup: Backup, how: Restore) -> Result<()> {
        let etcd = &self.etcd;
        self.stop_api_server();
        let latest = etcd.revision()?;
        *etcd.process.lock() = None;
        std::fs::remove_dir_all(&etcd.data)?;
        std::fs::rename(backup.0, &etcd.data)?;
        *etcd.process.lock() = Some(self.sandbox.spawn("etcd", &mut etcd.command.lock())?);
        let restored = wait::until("etcd", || Ok(etcd.revision().ok()))?;
        if how == Restore::Bumped {
            while etcd.put("/lab/bump", "")? <= latest {}
            etcd.compact()?;
        }
        self.api.restored_to.send_replace(restored);
        self.start_api_server()
    }
}
