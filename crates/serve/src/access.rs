//! Decides who may send requests.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tabmill::{Error, Result};

use crate::error::{HttpError, HttpResult};

/// What the user chose.
pub enum Authentication {
    /// No token, which is enough only on a loopback address.
    Default,
    /// Requests need this bearer token.
    Token(String),
    /// Anyone who reaches the address may send requests.
    Disabled,
}

pub enum Access {
    /// Programs on this machine.
    Local,
    /// The token's SHA-256, so that a comparison does not even show its length.
    Token([u8; 32]),
    Anyone,
}

impl Access {
    pub fn new(authentication: Authentication, address: IpAddr) -> Result<Self> {
        match authentication {
            Authentication::Disabled => Ok(Self::Anyone),
            Authentication::Default if address.to_canonical().is_loopback() => Ok(Self::Local),
            Authentication::Default => Err(Error::parameter(format!(
                "other machines may reach {address}, so requests need a bearer token. Put one in \
                 TABMILL_TOKEN or --token-file, or say --no-auth to answer anyone"
            ))),
            Authentication::Token(token) => {
                let token = token.trim();
                if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err(Error::parameter(
                        "the token is empty, or has a character that a header cannot hold. Give \
                         one word of ASCII, such as the output of openssl rand -hex 32",
                    ));
                }
                Ok(Self::Token(Sha256::digest(token).into()))
            }
        }
    }

    pub fn check(&self, headers: &HeaderMap) -> HttpResult<()> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        match self {
            Self::Local if !header(HOST).is_none_or(cannot_be_rebound) => Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "the Host header is not localhost or an address. To serve under another name, as \
                 behind a proxy, start the server with a token or with --no-auth",
            )),
            Self::Token(digest) if !header(AUTHORIZATION).is_some_and(|h| has_token(h, digest)) => {
                Err(HttpError::new(
                    StatusCode::UNAUTHORIZED,
                    "the token is absent or wrong. Send the header Authorization: Bearer TOKEN",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// A web page can point its own domain at 127.0.0.1 and then read the answers (DNS rebinding). Its
/// requests still name that domain.
fn cannot_be_rebound(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

fn has_token(authorization: &str, digest: &[u8; 32]) -> bool {
    authorization.split_once(' ').is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && bool::from(Sha256::digest(token.trim())[..].ct_eq(digest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_need_no_choice() {
        let is_allowed =
            |address: &str| Access::new(Authentication::Default, address.parse().unwrap()).is_ok();
        assert!(["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"].into_iter().all(is_allowed));
        assert!(!["0.0.0.0", "::", "192.0.2.1"].into_iter().any(is_allowed));
        let anywhere = IpAddr::from([0; 4]);
        assert!(Access::new(Authentication::Disabled, anywhere).is_ok());
        assert!(Access::new(Authentication::Token("word\n".into()), anywhere).is_ok());
    }

    #[test]
    fn a_domain_that_only_starts_like_a_local_name_is_refused() {
        let local = ["localhost", "LocalHost:80", "127.0.0.1:8080", "[::1]:8080"];
        assert!(local.into_iter().all(cannot_be_rebound));
        let other = ["", "example.com", "localhost.example.com", "127.0.0.1.example.com:80"];
        assert!(!other.into_iter().any(cannot_be_rebound));
    }
}
