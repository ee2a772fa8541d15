//! Standard input, output and error, which wait until they are ready even if they are non-blocking.
//!
//! Node.js, ssh and some CI runners leave `O_NONBLOCK` on a pipe or terminal. Every process that shares it sees
//! the flag, so it is not ours to clear. Nothing here is buffered.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) struct Blocking<T>(pub(crate) T);

pub(crate) fn stdin() -> Blocking<io::Stdin> {
    Blocking(io::stdin())
}

pub(crate) fn stdout() -> Blocking<io::Stdout> {
    Blocking(io::stdout())
}

pub(crate) fn stderr() -> Blocking<io::Stderr> {
    Blocking(io::stderr())
}

impl<T: AsFd> Blocking<T> {
    fn when_ready(
        &self,
        ready: PollFlags,
        mut call: impl FnMut(BorrowedFd) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        let file = self.0.as_fd();
        loop {
            match call(file) {
                Err(Errno::EAGAIN) => match poll(&mut [PollFd::new(file, ready)], PollTimeout::NONE) {
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(error) => return Err(error.into()),
                },
                Err(Errno::EINTR) => {}
                done => return Ok(done?),
            }
        }
    }
}

impl<T: AsFd> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLIN, |file| nix::unistd::read(file, buffer))
    }
}

impl<T: AsFd> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLOUT, |file| nix::unistd::write(file, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
