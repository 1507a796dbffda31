//! Who decant says it is to the API server.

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
    /// A kubeconfig's `tokenFile`. kube would send the newline at its end as part of the token.
    pub token_file: Option<PathBuf>,
}

/// Loaded once for all connections, since an exec plugin may ask a person to log in.
pub(crate) struct Credentials {
    /// Adds the token, and refreshes one that has an expiry.
    pub header: Option<Arc<AuthLayer>>,
    /// For the connection itself, with no source of tokens left in it.
    pub transport: Config,
}

impl CredentialSource {
    /// Whether loading again can yield other credentials.
    pub fn is_renewable(&self) -> bool {
        let AuthInfo { exec, client_certificate, .. } = &self.config.auth_info;
        self.token_file.is_some() || exec.is_some() || client_certificate.is_some()
    }

    /// Blocks while an exec plugin runs.
    pub fn load(&self) -> Result<Credentials, BoxError> {
        let mut transport = self.config.clone();
        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
            transport.auth_info.token = Some(token.trim().into());
        }
        // The layer would panic on it.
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
