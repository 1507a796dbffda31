//! The arguments that choose a command's nodes, by name or by label selector. A command resolves all its nodes before
//! it changes anything, so that a mistyped name does not leave a job half done.

use std::sync::Arc;

use decant_core::text;
use decant_rules::model::{Node, kinds};
use decant_runtime::Client;

use super::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[group(id = "targets", required = true, multiple = false)]
pub struct Targets {
    /// The names of the nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Use the nodes that match this label selector
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
}

impl Targets {
    pub fn selector(&self) -> Option<&str> {
        self.selector.as_deref()
    }

    /// Whether the user typed each node's name, and so knows exactly which nodes are meant.
    pub fn are_named(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Returns the nodes in order of name, without duplicates. Fails if a named node does not exist.
    pub async fn resolve(&self, client: &Client) -> Outcome<Vec<Arc<Node>>> {
        let (nodes, unknown) = self.look_up(client).await?;
        refuse_unknown("node", &unknown)?;
        Ok(nodes)
    }

    /// Returns the nodes that exist, and the given names that no node has.
    pub async fn look_up(&self, client: &Client) -> Outcome<(Vec<Arc<Node>>, Vec<String>)> {
        if let Some(selector) = &self.selector {
            return Ok((select(client, selector).await?, Vec::new()));
        }
        let (mut nodes, mut unknown) = (Vec::new(), Vec::new());
        for name in plain_names(&self.nodes, &["node", "nodes"]) {
            match find_node(client, &name).await? {
                Some(node) => nodes.push(node),
                None => unknown.push(name),
            }
        }
        Ok((nodes, unknown))
    }
}

/// Reads a Node. A name that is not a valid object name returns `None` without being sent to the API server.
pub async fn find_node(client: &Client, name: &str) -> Outcome<Option<Arc<Node>>> {
    Ok(if text::is_object_name(name) { client.get(&kinds::nodes(), name).await?.map(Arc::new) } else { None })
}

/// Sorts `names` and removes duplicates. The `kind/` prefix that `kubectl get -o name` prints is removed if the kind is
/// one of `kinds`.
pub fn plain_names(names: &[String], kinds: &[&str]) -> Vec<String> {
    let plain = |name: &String| {
        name.split_once('/').filter(|(kind, _)| kinds.contains(kind)).map_or(name.clone(), |(_, name)| name.to_owned())
    };
    names.iter().map(plain).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Fails with a message that no `kind` has these `names`, unless `names` is empty.
pub fn refuse_unknown(kind: &str, names: &[String]) -> Outcome {
    if names.is_empty() {
        return Ok(());
    }
    let names = text::list(names.iter().map(|name| format!("{:?}", text::shorten(name, 260))), 5);
    Err(Failure::BadInput(format!("there is no {kind} {names}; nothing was changed")))
}

async fn select(client: &Client, selector: &str) -> Outcome<Vec<Arc<Node>>> {
    if selector.trim().is_empty() {
        return Err(Failure::BadInput(
            "the selector is empty, which would mean every node; name the nodes or their labels".to_owned(),
        ));
    }
    match client.list::<Node>(kinds::nodes().with_labels(selector)).await {
        Ok(nodes) if nodes.is_empty() => Err(Failure::BadInput(format!("no node matches the selector {selector:?}"))),
        Err(error) if error.code() == Some(400) => {
            Err(Failure::BadInput(format!("the selector {selector:?} is not valid: {error}")))
        }
        other => Ok(other?),
    }
}
