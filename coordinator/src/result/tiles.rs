//! Parses `--tiles`: the user's tile server, the only other host that a page may send requests to.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use url::Url;

#[derive(Clone, Default, clap::Args)]
pub struct TileOptions {
    /// Draw maps over your own tile server, such as https://tiles.example.org/{z}/{x}/{y}.png
    #[arg(long, value_name = "URL", help_heading = "Maps")]
    pub tiles: Option<TileServer>,
}

#[derive(Clone, Debug)]
pub struct TileServer {
    /// The URL, with the placeholders `{z}`, `{x}` and `{y}`.
    pub template: String,
    /// The URL's origin, validated for use in a Content-Security-Policy.
    pub origin: String,
}

impl FromStr for TileServer {
    type Err = Error;

    fn from_str(template: &str) -> Result<Self> {
        let url = Url::parse(template).context("invalid URL")?;
        ensure!(["http", "https"].contains(&url.scheme()), "the URL must begin with http:// or https://");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the URL contains login credentials, which every report would disclose"
        );
        let origin = url.origin().ascii_serialization();
        ensure!(
            origin.chars().all(|character| character.is_ascii_alphanumeric() || ":/.-_".contains(character)),
            "the URL must name one host, by its name or IPv4 address"
        );
        ensure!(
            ["{z}", "{x}", "{y}"].iter().all(|part| template.contains(part)),
            "the URL must contain {{z}}, {{x}} and {{y}}"
        );
        Ok(Self { template: template.to_owned(), origin })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_requires_one_host_and_all_placeholders() {
        let tiles: TileServer = "https://Tiles.example.org:8443/osm/{z}/{x}/{y}.png".parse().unwrap();
        assert_eq!(tiles.origin, "https://tiles.example.org:8443");
        for (template, cause) in [
            ("tiles.example.org/{z}/{x}/{y}", "invalid URL"),
            ("file:///tiles/{z}/{x}/{y}", "must begin"),
            ("https://me:secret@example.org/{z}/{x}/{y}", "login"),
            ("https://{s}.example.org/{z}/{x}/{y}", "one host"),
            ("https://example.org;script-src/{z}/{x}/{y}", "one host"),
            ("https://example.org/{z}/{x}", "must contain"),
        ] {
            assert!(template.parse::<TileServer>().unwrap_err().to_string().contains(cause), "{template}");
        }
    }
}
