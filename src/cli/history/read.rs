//! Reads the history. Past drains come from DrainRecords. A NodeDrain or an AssistedDrain that has no DrainRecord yet is
//! given in the same form.

use decant_api::{AssistedDrain, DrainRecord, DrainRecordSpec, Duration, NodeDrain};
use decant_core::{Custom, text};
use decant_rules::{
    history::{self, Outcomes, RecordName},
    model::kinds,
};
use decant_runtime::{Client, clock};
use kube::ResourceExt;

use crate::{
    cli::{failure::Outcome, output},
    cluster::Load,
};

/// Returns the records that `is_wanted` accepts, oldest first.
pub async fn records(client: &Client, is_wanted: impl Fn(&DrainRecordSpec) -> bool) -> Outcome<Vec<DrainRecordSpec>> {
    // NodeDrains are listed before DrainRecords, so that a drain that is released between the two reads is not missed.
    let drains = client.list::<NodeDrain>(kinds::drains()).await?;
    let assisted = Load::IfReadable.store::<AssistedDrain>(client, kinds::assisted_drains()).await?.all();
    let (mut records, mut stored, mut unreadable) = (Vec::new(), std::collections::HashSet::new(), 0);
    let take = |json: &str| {
        match serde_json::from_str::<DrainRecord>(json) {
            Ok(record) => {
                stored.insert(record.name_any());
                records.extend(Some(record.spec).filter(&is_wanted));
            }
            Err(_) => unreadable += 1,
        }
        Ok(())
    };
    client.for_each(&kinds::records(), take).await?;
    let now = clock::now();
    let own = drains.iter().map(|drain| (RecordName::of(drain), history::record(drain, &Outcomes::new(), now)));
    let others = assisted.iter().map(|drain| {
        (RecordName::of_assisted(drain.name(), &drain.spec), history::assisted(drain.name(), &drain.spec, None, now))
    });
    let unrecorded = own.chain(others).filter(|(name, _)| !stored.contains(name.as_str()));
    records.extend(unrecorded.map(|(_, record)| record).filter(&is_wanted));
    // Times are in whole seconds, so the release decides between two drains of one node that were requested together.
    let order =
        |record: &DrainRecordSpec| (record.requested_at, record.node_name.clone(), record.released_at.unwrap_or(now));
    records.sort_by_cached_key(order);
    if unreadable > 0 {
        output::note(&format!("warning: {} cannot be read by this version", text::count(unreadable, "record")));
    }
    Ok(records)
}

/// Whether the drain existed within the last `period`. A drain that has not been released still exists.
pub fn is_within(record: &DrainRecordSpec, period: Option<Duration>) -> bool {
    period.zip(record.released_at).is_none_or(|(period, released_at)| clock::now() - released_at <= period.delta())
}
