//! Lists that are read once, a page at a time, and never kept whole.

use http::Request;
use kube::api::{GetParams, ListParams};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    cached::{PAGE_SIZE, Version},
    client::Client,
    error::{Error, Result},
    meta::Metadata,
    query::Query,
};

/// Small, since a page is held whole, and managedFields make each entry long.
const METADATA_PAGE_SIZE: u32 = 200;

#[derive(Deserialize)]
pub(super) struct Page<'a> {
    pub metadata: PageMetadata,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageMetadata {
    #[serde(default)]
    pub resource_version: Version,
    #[serde(default)]
    pub r#continue: String,
}

impl Client {
    /// Reads the objects afresh, and gives `take` each one's JSON.
    pub async fn for_each(&self, query: &Query, take: impl FnMut(&str) -> serde_json::Result<()>) -> Result<()> {
        self.read_pages(query, PAGE_SIZE, |params| query.requests("").list(params), take).await
    }

    /// Reads the objects' metadata afresh, and gives `take` each one's.
    pub async fn for_each_metadata(&self, query: &Query, mut take: impl FnMut(Metadata)) -> Result<()> {
        let take = |json: &str| serde_json::from_str(json).map(&mut take);
        self.read_pages(query, METADATA_PAGE_SIZE, |params| query.requests("").list_metadata(params), take).await
    }

    async fn read_pages(
        &self,
        query: &Query,
        page_size: u32,
        request: impl Fn(&ListParams) -> Result<Request<Vec<u8>>, kube::core::request::Error>,
        mut take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> Result<()> {
        let (mut params, unreadable) =
            (query.list_params().limit(page_size), |cause| Error::undecodable(query.plural(), &cause));
        loop {
            let body = self.send(request(&params)?).await?;
            let page: Page = serde_json::from_slice(&body).map_err(unreadable)?;
            page.items.into_iter().flatten().try_for_each(|json| take(json.get())).map_err(unreadable)?;
            if page.metadata.r#continue.is_empty() {
                return Ok(());
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    /// One object afresh, whole.
    pub async fn get_json(&self, query: &Query, name: &str) -> Result<Option<Value>> {
        self.fetch_if_present(query.requests("").get(name, &GetParams::default())?).await
    }
}

impl Query {
    pub(super) fn list_params(&self) -> ListParams {
        ListParams { label_selector: self.labels.clone(), field_selector: self.fields.clone(), ..ListParams::default() }
    }
}
