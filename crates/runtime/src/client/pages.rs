//! Reads a list from the API server one page at a time, so that the whole list is never in memory.
//!
//! These reads go straight to the API server, and use no store (decant's local copy of objects). They also detect a
//! list that never ends, which happens when a proxy drops the `continue` parameter.

use std::time::{Duration, Instant};

use decant_core::{Error, Metadata, PAGE_SIZE, Query, Result, Version};
use kube::api::{GetParams, ListParams};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::Client;

/// The page size of a list of metadata. It is small because a whole page is in memory at once, and managedFields make
/// each entry long.
const METADATA_PAGE_SIZE: u32 = 200;

/// The time limit of a whole list. The API server forgets the version that a list is read at after five minutes, so no
/// real list takes longer.
const LONGEST_LIST: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default)]
    resource_version: Version,
    #[serde(default)]
    r#continue: String,
}

/// Which form of each object a list asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListForm {
    Whole,
    Metadata,
}

impl Client {
    /// Lists the objects from the API server, and calls `take` with the JSON of each.
    pub async fn for_each(&self, query: &Query, mut take: impl FnMut(&str) -> serde_json::Result<()>) -> Result<()> {
        self.try_for_each(query, |json| take(json).map_err(|cause| Error::undecodable(query.plural(), &cause))).await
    }

    /// Does what [`Client::for_each`] does, for a `take` with its own error type. The first error ends the list.
    pub async fn try_for_each<E: From<Error>>(
        &self,
        query: &Query,
        take: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_pages(query, ListForm::Whole, query.list_params().limit(PAGE_SIZE), take).await.map(drop)
    }

    /// Lists the objects' metadata from the API server, and calls `take` with the metadata of each.
    pub async fn for_each_metadata(&self, query: &Query, mut take: impl FnMut(Metadata)) -> Result<()> {
        let take = |json: &str| {
            serde_json::from_str(json).map(&mut take).map_err(|cause| Error::undecodable(query.plural(), &cause))
        };
        self.read_pages(query, ListForm::Metadata, query.list_params().limit(METADATA_PAGE_SIZE), take).await.map(drop)
    }

    /// Calls `take` with the JSON of each object, and returns the resourceVersion of the list. A page that is too large
    /// is requested again with a smaller limit.
    pub(crate) async fn read_pages<E: From<Error>>(
        &self,
        query: &Query,
        form: ListForm,
        mut params: ListParams,
        mut take: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Version, E> {
        let (requests, began) = (query.requests(""), Instant::now());
        let (mut version, mut first_object) = (None, None);
        loop {
            let request =
                if form == ListForm::Whole { requests.list(&params) } else { requests.list_metadata(&params) };
            let body = match (self.send(request.map_err(Error::from)?).await, params.limit) {
                (Err(Error::TooLarge(_)), Some(limit @ 2..)) => {
                    params.limit = Some(limit.div_ceil(8));
                    continue;
                }
                (body, _) => body?,
            };
            let page: Page =
                serde_json::from_slice(&body).map_err(|cause| Error::undecodable(query.plural(), &cause))?;
            let (version, items) =
                (*version.get_or_insert(page.metadata.resource_version), page.items.unwrap_or_default());
            let token = Some(page.metadata.r#continue).filter(|token| !token.is_empty());
            if token.is_some() {
                let first = items.first().and_then(|json| serde_json::from_str::<Metadata>(json.get()).ok());
                let first = first.map(|object| (object.meta.namespace, object.meta.name));
                let has_begun_again = (first.is_some() && first == first_object) || token == params.continue_token;
                if has_begun_again || began.elapsed() > LONGEST_LIST {
                    return Err(Error::EndlessList(query.plural().to_owned()).into());
                }
                first_object = first_object.or(first);
            }
            items.into_iter().try_for_each(|json| take(json.get()))?;
            if token.is_none() {
                return Ok(version);
            }
            params.continue_token = token;
        }
    }

    /// Reads one complete object from the API server as JSON. Returns `None` if the object does not exist.
    pub async fn get_json(&self, query: &Query, name: &str) -> Result<Option<Value>> {
        self.fetch_if_present(query.requests("").get(name, &GetParams::default())?).await
    }
}
