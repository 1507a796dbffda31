//! Stores for a command, which lists once what it needs.

use decant_core::{Cached, Query, Result};
use decant_rules::model::kinds;
use decant_runtime::{Client, Store};

use super::stores::Cluster;

/// Whether a command needs a kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// It only reads single objects afresh, if any.
    #[default]
    Never,
    Required,
    /// If the kind is not installed, it has no objects.
    IfInstalled,
    /// The command does without it after any failure, such as for a missing right.
    IfReadable,
}

/// What [`Cluster::load`] lists.
#[derive(Clone, Copy, Default)]
pub struct Loads {
    pub nodes: Load,
    pub drains: Load,
    /// With the namespaces that their rules select by.
    pub policies: Load,
    pub budgets: Load,
    pub daemon_sets: Load,
}

impl Load {
    pub async fn store<T: Cached>(self, client: &Client, query: Query) -> Result<Store<T>> {
        let store = Store::new(client, query);
        let store = if self == Self::IfInstalled { store.optional() } else { store };
        self.fill(&store).await?;
        Ok(store)
    }

    async fn fill<T: Cached>(self, store: &Store<T>) -> Result<()> {
        match self {
            Self::Never => {}
            Self::Required | Self::IfInstalled => drop(store.relist().await?),
            Self::IfReadable => store.relist().await.map_or_else(|_| store.assume_empty(), drop),
        }
        Ok(())
    }
}

impl Cluster {
    pub async fn load(client: &Client, namespace: &str, loads: Loads) -> Result<Self> {
        let (nodes, drains, policies, budgets, daemon_sets) = tokio::try_join!(
            loads.nodes.store(client, kinds::nodes()),
            loads.drains.store(client, kinds::drains()),
            loads.policies.store(client, kinds::policies()),
            loads.budgets.store(client, kinds::budgets()),
            loads.daemon_sets.store(client, kinds::daemon_sets()),
        )?;
        let cluster = Self { nodes, drains, policies, budgets, daemon_sets, ..Self::new(client, namespace) };
        let has_drain_rules = cluster.drains.all_if_loaded().iter().flatten().any(|drain| !drain.spec.rules.is_empty());
        if has_drain_rules || cluster.policies.all_if_loaded().is_some_and(|policies| !policies.is_empty()) {
            loads.policies.fill(&cluster.namespaces).await?;
        }
        Ok(cluster)
    }
}
