//! Loads the credentials with which decant authenticates to the API server.
//!
//! The source of the credentials is kept separately from the loaded credentials, so that `connections.rs` can load them
//! again when the API server answers 401.

use std::{path::PathBuf, sync::Arc};

use decant_core::Result;
use kube::{
    Config,
    client::{ConfigExt, middleware::AuthLayer},
    config::AuthInfo,
};
use secrecy::ExposeSecret;
use tower::BoxError;

/// Where credentials come from.
#[derive(Clone)]
pub(crate) struct CredentialSource {
    pub config: Config,
    /// A kubeconfig's `tokenFile`. decant reads this file itself, because kube would send a trailing newline as part of
    /// the token.
    pub token_file: Option<PathBuf>,
}

/// Credentials that are ready for use. They are loaded once for all connections, because an exec plugin may ask a
/// person to log in.
pub(crate) struct Credentials {
    /// The layer that adds the Authorization header to each request, and refreshes a token that has an expiry.
    pub header: Option<Arc<AuthLayer>>,
    /// The configuration of the connection itself. Every source of tokens has been removed from it, because `header`
    /// supplies the token.
    pub transport: Config,
}

impl CredentialSource {
    /// Whether loading again could yield different credentials.
    pub fn is_renewable(&self) -> bool {
        let AuthInfo { exec, client_certificate, .. } = &self.config.auth_info;
        self.token_file.is_some() || exec.is_some() || client_certificate.is_some()
    }

    /// Loads the credentials. This blocks the thread while an exec plugin runs.
    pub fn load(&self) -> Result<Credentials, BoxError> {
        let mut transport = self.config.clone();
        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
            transport.auth_info.token = Some(token.trim().into());
        }
        // kube's authentication layer would panic on a token with a control character.
        if transport.auth_info.token.as_ref().is_some_and(|token| token.expose_secret().contains(char::is_control)) {
            return Err("the token has a line break or another control character in it".into());
        }
        let header = transport.auth_layer()?.map(Arc::new);
        if header.is_some() {
            transport.auth_info = AuthInfo {
                exec: None,
                auth_provider: None,
                token: None,
                token_file: None,
                password: None,
                ..transport.auth_info
            };
        }
        Ok(Credentials { header, transport })
    }
}
