//! A loopback TCP proxy that simulates latency, limited bandwidth and network partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

pub struct Proxy {
    pub address: String,
    is_partitioned: Arc<AtomicBool>,
    _runtime: Runtime,
}

#[derive(Clone)]
struct Link {
    delay: Duration,
    bits_per_second: f64,
    is_partitioned: Arc<AtomicBool>,
}

impl Proxy {
    /// Starts a proxy to `target`. `delay` and `bits_per_second` apply to each direction.
    pub fn start(target: String, delay: Duration, bits_per_second: f64) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let is_partitioned = Arc::<AtomicBool>::default();
        let link = Link { delay, bits_per_second, is_partitioned: is_partitioned.clone() };
        runtime.spawn(async move {
            while let Ok((downstream, _)) = listener.accept().await {
                let Ok(upstream) = TcpStream::connect(&target).await else { continue };
                downstream.set_nodelay(true).and(upstream.set_nodelay(true)).unwrap();
                let (downstream_reader, downstream_writer) = downstream.into_split();
                let (upstream_reader, upstream_writer) = upstream.into_split();
                tokio::spawn(link.clone().forward_packets(downstream_reader, upstream_writer));
                tokio::spawn(link.clone().forward_packets(upstream_reader, downstream_writer));
            }
        });
        Self { address, is_partitioned, _runtime: runtime }
    }

    /// During a partition nothing is delivered, not even the closing of a connection.
    pub fn set_partitioned(&self, is_partitioned: bool) {
        self.is_partitioned.store(is_partitioned, Ordering::Relaxed);
    }
}

impl Link {
    async fn forward_packets(self, mut reader: OwnedReadHalf, mut writer: OwnedWriteHalf) {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        let send = async move {
            let mut packet = [0; 1460];
            let mut transmit_end = Instant::now();
            while let Ok(length @ 1..) = reader.read(&mut packet).await {
                transmit_end = transmit_end.max(Instant::now())
                    + Duration::from_secs_f64(8.0 * length as f64 / self.bits_per_second);
                let _ = sender.send((transmit_end + self.delay, packet[..length].to_vec()));
            }
            let _ = sender.send((Instant::now() + self.delay, Vec::new()));
        };
        let deliver = async move {
            while let Some((delivery_time, packet)) = receiver.recv().await {
                sleep_until(delivery_time).await;
                while self.is_partitioned.load(Ordering::Relaxed) {
                    sleep(Duration::from_millis(20)).await;
                }
                if writer.write_all(&packet).await.is_err() {
                    break;
                }
            }
        };
        tokio::join!(send, deliver);
    }
}
