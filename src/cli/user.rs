//! Who is running this command, for the record.

use decant_core::Query;
use decant_runtime::Client;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;

/// As the API server knows them. `None` if it will not say, which stops no command.
pub async fn name(client: &Client) -> Option<String> {
    let question = serde_json::to_vec(&SelfSubjectReview::default()).ok()?;
    let request = Query::of::<SelfSubjectReview>().requests("").create(&PostParams::default(), question).ok()?;
    serde_json::from_slice::<SelfSubjectReview>(&client.send(request).await.ok()?).ok()?.status?.user_info?.username
}
