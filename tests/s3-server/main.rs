//! An S3 server on loopback for the tests, the demo and the benchmark.
//!
//! It checks signatures, honours `Range` and `If-Match`, pages its listings, records every request,
//! and can be made slow or faulty. It prints its URL and serves until its standard input closes.

mod bucket;
mod link;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use tokio::net::TcpSocket;

use crate::bucket::Bucket;
use crate::link::Link;

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    bucket: String,
    #[arg(long)]
    access_key: String,
    #[arg(long)]
    secret_key: String,
    /// A folder whose files the bucket starts with. They must not change while it runs
    #[arg(long)]
    load: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let arguments = Arguments::parse();
    let link = Arc::new(Link::default());
    let bucket = Bucket::new(arguments.bucket, link.clone());
    if let Some(folder) = &arguments.load {
        bucket.load(folder, "")?;
    }
    let mut service = S3ServiceBuilder::new(bucket);
    service.set_auth(SimpleAuth::from_single(
        arguments.access_key,
        arguments.secret_key,
    ));
    let service = service.build();

    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("http://{}", listener.local_addr()?);
    // However its starter ends, the server is not left behind.
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });

    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (link, service) = (link.clone(), service.clone());
        let handle = service_fn(move |request| link.clone().handle(service.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), handle));
    }
}
