//! A mount from its start to its end, as its supervisor sees it.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use nix::sys::signal::SigSet;

use super::events::{End, Events};
use super::job::{FORWARDED_SIGNALS, Job};
use super::launcher::{Binary, Launcher, Server};
use super::supervisor::{Supervisor, prepared};
use super::{MountRequest, background, metrics, namespace, systemd};
use crate::error::{Error, Result};
use crate::fuse::{Device, MountPoint};
use crate::stats::Problem;
use crate::text::printable;

/// Mounts, and keeps the mount served until it is unmounted, a signal stops it, or its command
/// ends. Returns the exit code. Serving processes are started with `arguments`.
pub(crate) fn supervise(request: &MountRequest, arguments: &[OsString]) -> Result<u8> {
    let started = start(request, arguments);
    if background::is_background() {
        match &started {
            Ok((.., warnings)) => background::report(Ok(warnings)),
            Err(End::Failed(error)) => background::report(Err(error)),
            Err(_) => {}
        }
    }
    let (mut supervisor, server, _) = match started {
        Ok(started) => started,
        Err(End::Signalled(signal)) => return Ok(Job::code_for_signal(signal as i32)),
        Err(end) => return exit_code(end),
    };
    if let Err(error) = systemd::notify_ready() {
        tracing::warn!("NOTIFY_SOCKET: {error}");
    }
    let end = run(&mut supervisor, server, &request.command);
    let unmounted = supervisor.device.unmount();
    supervisor.device.finish_invalidations();
    if request.command.is_empty() {
        unmounted?;
    } else if let Err(error) = unmounted {
        tracing::error!("{error}");
    }
    exit_code(end)
}

fn start(
    request: &MountRequest,
    arguments: &[OsString],
) -> Result<(Supervisor, Server, Vec<Problem>), End> {
    let has_command = !request.command.is_empty();
    let point = check_point(request)?;
    point.close_on_exec();
    let failed = |error: &dyn Display| Error::unavailable("the mount's supervisor", error);
    let mut events = Events::new(has_command).map_err(|error| failed(&error))?;
    // A scheduler signals every process of a job, and the command needs its data to shut down.
    let blocked = SigSet::from_iter(FORWARDED_SIGNALS.into_iter().filter(|_| has_command));
    let launcher =
        Launcher::new(arguments, point.path(), blocked).map_err(|error| failed(&error))?;
    let listener = request.metrics_addr.as_deref().map(metrics::bind);
    let listener = listener.transpose()?;

    // Nothing is mounted unless the source can be opened.
    let mut server = prepared(&mut events, &launcher, Binary::Current, true)??;
    let device = mount(request, &point)?;
    let mut supervisor = Supervisor::new(events, device, launcher, listener, has_command);
    let warnings = supervisor.hand_over(&mut server, None);
    let warnings = warnings.and_then(|warnings| Ok(warnings?));
    let warnings = warnings.inspect_err(|_| drop(supervisor.device.unmount()))?;
    let mounted = format!("mounted {} on {}", request.source, point.path().display());
    tracing::info!("{}", printable(mounted.as_bytes()));
    Ok((supervisor, server, warnings))
}

fn check_point(request: &MountRequest) -> Result<MountPoint> {
    let point = match request.command.is_empty() {
        true => MountPoint::check(&request.dir)?,
        false => MountPoint::check_unless_taken(&request.dir)?,
    };
    let source = Path::new(&request.source).canonicalize();
    if source.is_ok_and(|source| point.path().starts_with(source)) {
        let cause =
            "is inside the source, so the mount would contain itself; choose a folder outside it";
        return Err(Error::refused(request.dir.display(), cause));
    }
    Ok(point)
}

/// A command gets a private mount if the folder is taken, or the user may not mount on it.
fn mount(request: &MountRequest, point: &MountPoint) -> Result<Device> {
    let mount = || Device::mount(point, &request.source, request.permissions.allow_other);
    let lock = point.lock();
    let refusal = match point.require_free().and_then(|()| mount()) {
        Err(refusal) if !request.command.is_empty() => refusal,
        outcome => return outcome,
    };
    drop(lock);
    namespace::enter_private().map_err(|error| {
        let cause = format!(
            "{}. A private mount needs user namespaces ({error})",
            refusal.cause()
        );
        Error::new(refusal.kind(), refusal.subject(), cause)
    })?;
    mount().inspect(|_| tracing::info!("only the command and its children see this mount"))
}

fn run(supervisor: &mut Supervisor, server: Server, command: &[OsString]) -> End {
    if let Some(program) = command.first() {
        match Job::start(command) {
            Ok(job) => supervisor.events.job = Some(job),
            Err(error) => {
                let cause = format!("cannot be run ({error})");
                tracing::error!("{}", Error::refused(program.display(), cause));
                return End::CommandEnded(Job::code_for_failed_start(&error));
            }
        }
    }
    let Err(mut end) = supervisor.run(server);
    // The exit code is the command's, also if someone else has unmounted.
    while supervisor.events.job.is_some() && matches!(end, End::Unmounted) {
        end = supervisor.events.next(None, None).err().unwrap_or(end);
    }
    end
}

fn exit_code(end: End) -> Result<u8> {
    match end {
        End::Unmounted => tracing::info!("unmounted"),
        End::Signalled(_) => tracing::info!("stopped by a signal"),
        End::CommandEnded(code) => return Ok(code),
        End::Failed(error) => return Err(error),
    }
    Ok(0)
}
