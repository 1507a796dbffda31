//! Finds out who is running the command. The name is put on the objects that the command creates or deletes, so that
//! `decant status` and `decant history` can show who asked.

use decant_core::Query;
use decant_runtime::Client;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;

/// Returns the user's name as the API server knows it, from a SelfSubjectReview. Returns `None` on any error, because
/// no command should fail for lack of the name.
pub async fn name(client: &Client) -> Option<String> {
    let question = serde_json::to_vec(&SelfSubjectReview::default()).ok()?;
    let request = Query::of::<SelfSubjectReview>().requests("").create(&PostParams::default(), question).ok()?;
    serde_json::from_slice::<SelfSubjectReview>(&client.send(request).await.ok()?).ok()?.status?.user_info?.username
}
