//! Reading the objects of gates, within a bound on memory that does not depend on how many gates there are.
//!
//! Gates over the same objects share one read. Small sets of objects are read side by side, so that a gate whose API hangs
//! delays no other. Of the large sets, only one is in memory at a time.

use std::{sync::Arc, time::Duration};

use decant_api::ObjectGate;
use decant_core::{Error, Query};
use decant_runtime::{Client, SharedByKey, SharedRead};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// Of all of a gate's objects, as JSON.
pub const MOST_BYTES: usize = 64 << 20;
/// The same for a set of objects that counts as small.
const MOST_BYTES_IF_SMALL: usize = 512 << 10;
const LONGEST_READ: Duration = Duration::from_secs(30);

pub struct GateObjects {
    /// Each as JSON, which takes far less memory than a tree.
    pub objects: Vec<Box<str>>,
    /// Held for as long as a large set is in memory.
    permit: Option<OwnedSemaphorePermit>,
    /// Expressions take turns on a large set, so that none uses up its time waiting for a core.
    pub evaluating: Mutex<()>,
}

impl GateObjects {
    /// A large set has to be dropped as soon as it has been used, since it keeps every other from being read.
    pub fn is_large(&self) -> bool {
        self.permit.is_some()
    }
}

#[derive(Clone, Debug)]
pub enum ObjectsError {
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
    /// By the objects' query, and the name of the one object if there is one.
    reads: SharedByKey<(Query, Option<String>), SharedRead<ObjectsRead>>,
    large_sets: Arc<Semaphore>,
}

impl Default for GateObjectReader {
    fn default() -> Self {
        Self { reads: SharedByKey::default(), large_sets: Semaphore::new(1).into() }
    }
}

impl GateObjectReader {
    /// Reads afresh the objects that `gate` names, which are of the kind and the namespace of `query`.
    pub async fn read(&self, client: &Client, gate: &ObjectGate, query: Query) -> ObjectsRead {
        let query = gate.selector.iter().fold(query, Query::selected_by);
        let read = async {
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
        // The items of a list of a built-in kind lack these.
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
