//! Reads the objects that gates examine, within a bound on memory that does not depend on how many gates there are. A
//! gate is a condition in a DrainPolicy that must be met before a drain starts.
//!
//! Gates over the same objects share one read. Small sets of objects are read concurrently, so that a gate whose API
//! hangs delays no other gate. A set that turns out to be large is read again under a semaphore, so that only one large
//! set is in memory at a time.

use std::{sync::Arc, time::Duration};

use decant_api::ObjectGate;
use decant_core::{Error, Query};
use decant_runtime::{Client, SharedByKey, SharedRead};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// The limit on the total size of one gate's objects, as JSON.
pub const MOST_BYTES: usize = 64 << 20;
/// A set of objects counts as small up to this total size, as JSON.
const MOST_BYTES_IF_SMALL: usize = 512 << 10;
const LONGEST_READ: Duration = Duration::from_secs(30);

pub struct GateObjects {
    /// Each object as JSON text, which takes far less memory than a parsed tree.
    pub objects: Vec<Box<str>>,
    /// For a large set, the semaphore's only permit, which is kept for as long as the set is in memory.
    permit: Option<OwnedSemaphorePermit>,
    /// This lock makes expressions run one at a time on a large set, so that no expression uses up its time limit
    /// waiting for a CPU core.
    pub evaluating: Mutex<()>,
}

impl GateObjects {
    /// Whether this is a large set, which has to be dropped as soon as it has been used. No other large set can be read
    /// until then.
    pub fn is_large(&self) -> bool {
        self.permit.is_some()
    }
}

#[derive(Clone, Debug)]
pub enum ObjectsError {
    /// The objects add up to more bytes than the read allows.
    OverTheLimit,
    TimedOut(Duration),
    Api(Error),
}

impl From<Error> for ObjectsError {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

type ObjectsRead = Result<Arc<GateObjects>, ObjectsError>;

pub struct GateObjectReader {
    /// The shared reads, keyed by the query and, for a gate that names a single object, by that name.
    reads: SharedByKey<(Query, Option<String>), SharedRead<ObjectsRead>>,
    large_sets: Arc<Semaphore>,
}

impl Default for GateObjectReader {
    fn default() -> Self {
        Self { reads: SharedByKey::default(), large_sets: Semaphore::new(1).into() }
    }
}

impl GateObjectReader {
    /// Reads the objects that `gate` names from the API server. `query` gives their kind and namespace.
    pub async fn read(&self, client: &Client, gate: &ObjectGate, query: Query) -> ObjectsRead {
        // The selector is an `Option`, so the fold applies it only if the gate has one.
        let query = gate.selector.iter().fold(query, Query::selected_by);
        let read = async {
            // The size of the set is not known beforehand, so the first read assumes that the set is small.
            let small = client.accepting_at_most(MOST_BYTES_IF_SMALL);
            let (objects, permit) = match read_within(&small, gate, &query, MOST_BYTES_IF_SMALL).await {
                Err(ObjectsError::OverTheLimit | ObjectsError::Api(Error::TooLarge(_))) => {
                    let permit = self.large_sets.clone().acquire_owned().await.ok();
                    (read_within(client, gate, &query, MOST_BYTES).await?, permit)
                }
                read => (read?, None),
            };
            Ok(Arc::new(GateObjects { objects, permit, evaluating: Mutex::default() }))
        };
        // `get` runs `read` only if it cannot share another caller's read. It shares only a read that began after this
        // call, so the objects are never older than the call.
        self.reads.get_or_create(&(query.clone(), gate.name.clone()), SharedRead::default).get(read).await
    }
}

async fn read_within(
    client: &Client,
    gate: &ObjectGate,
    query: &Query,
    most_bytes: usize,
) -> Result<Vec<Box<str>>, ObjectsError> {
    let (mut objects, mut bytes) = (Vec::new(), 0);
    let mut keep = |object: Value| {
        let mut object = without_managed_fields(object);
        // The API server leaves `apiVersion` and `kind` out of the items in a list of a built-in kind.
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".to_owned(), gate.api_version.as_str().into());
            fields.insert("kind".to_owned(), gate.kind.as_str().into());
        }
        let json: Box<str> = object.to_string().as_str().into();
        bytes += json.len();
        objects.push(json);
        if bytes > most_bytes { Err(ObjectsError::OverTheLimit) } else { Ok(()) }
    };
    let read = async {
        match &gate.name {
            Some(name) => client.get_json(query, name).await?.map_or(Ok(()), keep),
            None => client.try_for_each(query, |json| keep(serde_json::from_str(json).map_err(Error::from)?)).await,
        }
    };
    tokio::time::timeout(LONGEST_READ, read).await.unwrap_or(Err(ObjectsError::TimedOut(LONGEST_READ)))?;
    Ok(objects)
}

pub fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object
}
