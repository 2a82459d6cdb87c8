//! Join tokens: one line with the upstream address, the pinned certificate authority and the invitation
//! secret.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use myrmex_proto::Token;
use prost::Message;

const PREFIX: &str = "myrmex1.";

/// The checksum distinguishes a truncated or mistyped token from one that the coordinator rejects.
const CHECKSUM_BYTES: usize = 4;

pub fn encode_token(token: &Token) -> String {
    let mut bytes = token.encode_to_vec();
    bytes.extend(&blake3::hash(&bytes).as_bytes()[..CHECKSUM_BYTES]);
    format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Ignores whitespace, since email may wrap the line.
pub fn decode_token(text: &str) -> Result<Token> {
    let decode = || {
        let text: String = text.split_whitespace().collect();
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
        let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
        blake3::hash(body).as_bytes().starts_with(checksum).then(|| Token::decode(body).ok())?
    };
    decode().context("the join token is truncated or invalid: give the line that `myrmex invite` printed")
}

/// Returns a MAC that proves that the author of `signing_request` holds `secret`, without disclosing it.
pub fn compute_proof(secret: &[u8], signing_request: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(&blake3::derive_key("myrmex join proof", secret), signing_request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_ignores_line_breaks_and_rejects_truncation_and_typos() {
        let token = Token { name: "north".into(), secret: vec![7; 16].into(), ..Token::default() };
        let text = encode_token(&token);
        assert_eq!(decode_token(&format!(" {}\r\n{}\n", &text[..20], &text[20..])).unwrap(), token);
        for index in 0..text.len() {
            let typo = if &text[index..=index] == "A" { "Q" } else { "A" };
            assert!(
                decode_token(&text[..index]).is_err()
                    && decode_token(&[&text[..index], typo, &text[index + 1..]].concat()).is_err()
            );
        }
    }
}
