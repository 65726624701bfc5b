//! An S3 server on loopback for the tests, the demo and the benchmark.
//!
//! It checks signatures, honours `Range` and `If-Match`, pages its listings, records every request,
//! and can be made slow or faulty. It prints its URL, then another for TLS if it has a certificate,
//! and serves until its standard input closes.

mod bucket;
mod link;

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Parser;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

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
    /// A PEM file, whose key is beside it with the extension `key`
    #[arg(long)]
    certificate: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let link = Arc::new(Link::default());
    let bucket = Bucket::new(arguments.bucket, link.clone());
    if let Some(folder) = &arguments.load {
        bucket.load(folder)?;
    }
    let mut service = S3ServiceBuilder::new(bucket);
    service.set_auth(SimpleAuth::from_single(
        arguments.access_key,
        arguments.secret_key,
    ));
    let service = service.build();

    // However its starter ends, the server is not left behind.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    });

    let plain = accept(listen("http")?, None, link.clone(), service.clone());
    match arguments.certificate.as_deref().map(acceptor).transpose()? {
        None => plain.await?,
        tls => _ = tokio::try_join!(plain, accept(listen("https")?, tls, link, service))?,
    }
    Ok(())
}

fn acceptor(pem: &Path) -> Result<TlsAcceptor, Box<dyn Error>> {
    let certificate = CertificateDer::from_pem_file(pem)?;
    let key = PrivateKeyDer::from_pem_file(pem.with_extension("key"))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    Ok(Arc::new(config).into())
}

fn listen(scheme: &str) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("{scheme}://{}", listener.local_addr()?);
    Ok(listener)
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    link: Arc<Link>,
    service: S3Service,
) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let tls = tls.clone();
        let link = link.clone();
        let service = service.clone();
        tokio::spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(stream).await?, link, service).await,
                None => serve(stream, link, service).await,
            }
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    link: Arc<Link>,
    service: S3Service,
) -> io::Result<()> {
    let handle = service_fn(move |request| link.clone().handle(service.clone(), request));
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), handle);
    connection.await.map_err(io::Error::other)
}
