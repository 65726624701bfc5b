//! The three FUSE messages that fuser cannot make. Their layouts are in `<linux/fuse.h>`.

const MAJOR_VERSION: u32 = 7;
const INIT: u32 = 26;
/// FORGET, INTERRUPT and BATCH_FORGET.
const TAKE_NO_REPLY: [u32; 3] = [2, 36, 42];
const NOTIFY_RESEND: i32 = 7;
const IN_HEADER: usize = 40;
const OUT_HEADER: u32 = 16;

/// Set in the id of a request that the kernel sends again.
pub(super) const RESENT: u64 = 1 << 63;

/// A stand-in for the INIT request that the supervisor has answered. It offers no capabilities,
/// since none that a mount asks for changes how a request is parsed.
pub(super) fn init_request(minor_version: u32) -> Vec<u8> {
    let body = [MAJOR_VERSION, minor_version, 0, 0].map(u32::to_ne_bytes);
    let len = (IN_HEADER + size_of_val(&body)) as u32;
    let mut request = [len, INIT].map(u32::to_ne_bytes).concat();
    request.resize(IN_HEADER, 0);
    request.extend(body.as_flattened());
    request
}

pub(super) fn resend_notification() -> Vec<u8> {
    out_header(NOTIFY_RESEND, &[0; 8])
}

/// The reply that fails `request` with EIO, if it takes one.
pub(super) fn failure_of(request: &[u8]) -> Option<Vec<u8>> {
    let opcode = u32::from_ne_bytes(request.as_chunks().0[1]);
    (!TAKE_NO_REPLY.contains(&opcode)).then(|| out_header(-libc::EIO, &request[8..16]))
}

fn out_header(code: i32, request_id: &[u8]) -> Vec<u8> {
    [&OUT_HEADER.to_ne_bytes(), &code.to_ne_bytes(), request_id].concat()
}
