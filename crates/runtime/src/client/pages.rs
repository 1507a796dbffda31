//! Reading a list a page at a time, so that it is never kept whole.

use std::time::{Duration, Instant};

use decant_core::{Error, Metadata, PAGE_SIZE, Query, Result, Version};
use kube::api::{GetParams, ListParams};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::Client;

/// Small, since a page is held whole, and managedFields make each entry long.
const METADATA_PAGE_SIZE: u32 = 200;

/// The API server forgets the version that a list is read at after five minutes, so no real list takes longer.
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
    /// Reads the objects afresh, and gives `take` each one's JSON.
    pub async fn for_each(&self, query: &Query, mut take: impl FnMut(&str) -> serde_json::Result<()>) -> Result<()> {
        self.try_for_each(query, |json| take(json).map_err(|cause| Error::undecodable(query.plural(), &cause))).await
    }

    /// The same, for a `take` that has errors of its own. The first ends the list.
    pub async fn try_for_each<E: From<Error>>(
        &self,
        query: &Query,
        take: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_pages(query, ListForm::Whole, query.list_params().limit(PAGE_SIZE), take).await.map(drop)
    }

    /// Reads the objects' metadata afresh, and gives `take` each one's.
    pub async fn for_each_metadata(&self, query: &Query, mut take: impl FnMut(Metadata)) -> Result<()> {
        let take = |json: &str| {
            serde_json::from_str(json).map(&mut take).map_err(|cause| Error::undecodable(query.plural(), &cause))
        };
        self.read_pages(query, ListForm::Metadata, query.list_params().limit(METADATA_PAGE_SIZE), take).await.map(drop)
    }

    /// Gives `take` the JSON of each object, and returns the resourceVersion of the list.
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

    /// One object afresh, whole.
    pub async fn get_json(&self, query: &Query, name: &str) -> Result<Option<Value>> {
        self.fetch_if_present(query.requests("").get(name, &GetParams::default())?).await
    }
}
