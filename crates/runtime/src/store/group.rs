//! Stores of several kinds, looked after together.

use decant_core::{Cached, Result};
use futures::{
    StreamExt,
    future::{LocalBoxFuture, join_all, try_join_all},
    stream::{LocalBoxStream, select_all},
};

use super::Store;

/// A store of any kind.
pub trait AnyStore {
    fn is_loaded(&self) -> bool;
    fn check_current(&self) -> Result<()>;
    fn probe(&self) -> LocalBoxFuture<'_, Result<()>>;
    fn relist(&self) -> LocalBoxFuture<'_, Result<()>>;
    fn follow(&self) -> LocalBoxFuture<'_, ()>;
    fn changes(&self) -> LocalBoxStream<'static, ()>;
}

impl<T: Cached> AnyStore for Store<T> {
    fn is_loaded(&self) -> bool {
        self.is_loaded()
    }

    fn check_current(&self) -> Result<()> {
        self.check_current()
    }

    fn probe(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            match self.client.probe(&self.query).await {
                Err(error) if self.is_optional && error.is_unknown_kind() => Ok(()),
                probed => probed,
            }
        })
    }

    fn relist(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async { self.relist().await.map(drop) })
    }

    fn follow(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.follow())
    }

    fn changes(&self) -> LocalBoxStream<'static, ()> {
        Box::pin(self.notices().map(drop))
    }
}

pub struct StoreGroup<'a>(pub Vec<&'a dyn AnyStore>);

impl StoreGroup<'_> {
    /// Checks that each can be listed, without listing it.
    pub async fn probe(&self) -> Result<()> {
        for store in &self.0 {
            store.probe().await?;
        }
        Ok(())
    }

    /// Reads everything afresh.
    pub async fn relist(&self) -> Result<()> {
        try_join_all(self.0.iter().map(|store| store.relist())).await.map(drop)
    }

    /// Keeps every store current, for as long as it is polled.
    pub async fn follow(&self) {
        join_all(self.0.iter().map(|store| store.follow())).await;
    }

    /// Nothing may be decided until this holds: an empty store looks like an empty cluster.
    pub fn are_loaded(&self) -> bool {
        self.0.iter().all(|store| store.is_loaded())
    }

    /// Returns when every store has loaded, however many tries that takes.
    pub async fn loaded(&self) {
        let mut changes = select_all(self.0.iter().map(|store| store.changes()));
        while !self.are_loaded() {
            changes.next().await;
        }
    }

    /// Fails while any store may be out of date.
    pub fn check_current(&self) -> Result<()> {
        self.0.iter().try_for_each(|store| store.check_current())
    }
}
