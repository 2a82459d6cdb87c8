//! Prometheus metrics, computed on each scrape.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use axum::http::{StatusCode, header};
use myrmex_proto::MemberStatus;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::{run_blocking, transport};

pub type Labels = Vec<(&'static str, String)>;

/// The metrics of one scrape. Names get the prefix `myrmex_`.
pub struct Metrics(Registry);

impl Metrics {
    pub fn add_gauge(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    /// Adds each site's record count and last record time. A stalled feed shows as a time that stops
    /// advancing.
    pub fn add_site_gauges(&mut self, sites: &[MemberStatus]) {
        let get_labels = |site: &MemberStatus| vec![("site", site.name.clone())];
        let sites = || sites.iter().filter(|site| site.address.is_empty());
        self.add_gauge(
            "site_records",
            "The records in a site's shard",
            sites().map(|site| (get_labels(site), site.records as f64)),
        );
        let last = sites().filter_map(|site| {
            let last = jiff::tz::Offset::UTC.to_timestamp(site.last_record.parse().ok()?).ok()?;
            Some((get_labels(site), last.as_second() as f64))
        });
        self.add_gauge(
            "site_last_record_seconds",
            "The time of its last record, on the site's own clock",
            last,
        );
    }

    pub fn add_counter(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

/// Serves `/metrics` and returns only on failure. Opens no port if `address` is `None`.
pub async fn serve_metrics(
    address: Option<SocketAddr>,
    collect: impl Fn(&mut Metrics) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let Some(address) = address else { return std::future::pending().await };
    let collect = Arc::new(collect);
    let scrape = async move || {
        let text = run_blocking(move || {
            let mut metrics = Metrics(Registry::with_prefix("myrmex"));
            let mut text = String::new();
            collect(&mut metrics)?;
            prometheus_client::encoding::text::encode(&mut text, &metrics.0)?;
            Ok(text)
        });
        let headers = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        text.await
            .map(|text| (headers, text))
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    let listener = transport::bind_tcp_listener(&address.to_string()).await?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    Ok(axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(scrape))).await?)
}
