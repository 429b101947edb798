// SPDX-License-Identifier: GPL-2.0

//! Checked writes and reads that go on while something fails.

use nix::fcntl::{PosixFadviseAdvice::POSIX_FADV_DONTNEED, posix_fadvise};
use selftests::{PAGE, PATIENCE, eventually, pattern};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::{fs::File, io, path::Path, time::Duration};

/// A thread that writes to a disk or a file through the page cache, and reads it back past that.
pub struct Load {
    thread: JoinHandle<io::Result<()>>,
    passes: Arc<AtomicU32>,
    stop: Arc<AtomicBool>,
}

/// No two passes write the same bytes.
fn pass(file: &File, number: u32) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(number.into());
    let (offset, length) = (random.usize(..256) * PAGE, random.usize(1..=48) * PAGE);
    let (written, mut read) = (pattern(number, length), vec![0; length]);
    file.write_all_at(&written, offset as u64)?;
    file.sync_data()?;
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED)?;
    file.read_exact_at(&mut read, offset as u64)?;
    assert!(
        read == written,
        "pass {number} read other bytes than it wrote"
    );
    Ok(())
}

impl Load {
    /// Returns once the first pass is over.
    pub fn start(path: &Path) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let path = path.to_owned();
        let (passes, stop) = (Arc::<AtomicU32>::default(), Arc::<AtomicBool>::default());
        let (counter, flag) = (passes.clone(), stop.clone());
        let thread = thread::spawn(move || {
            // A program that this process starts would flush the file, and hang while NFS does.
            // SAFETY: No memory is involved, and this thread shares no descriptor with another.
            nix::errno::Errno::result(unsafe { nix::libc::unshare(nix::libc::CLONE_FILES) })?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(path)?;
            while !flag.load(SeqCst) {
                pass(&file, NEXT.fetch_add(1, SeqCst))?;
                counter.fetch_add(1, SeqCst);
                // The work that a fault causes needs some of the emulated CPUs, too.
                thread::sleep(Duration::from_millis(20));
            }
            Ok(())
        });
        let load = Self {
            thread,
            passes,
            stop,
        };
        load.await_a_pass();
        load
    }

    /// Waits for a pass that starts from now on, or for an error.
    #[track_caller]
    pub fn await_a_pass(&self) {
        let before = self.passes.load(SeqCst);
        let is_over = || self.passes.load(SeqCst) > before + 1 || self.thread.is_finished();
        assert!(
            eventually(8 * PATIENCE, || is_over().then_some(())).is_some(),
            "the load hangs"
        );
    }

    /// Returns the error that ended it, if one has. Panics if a byte was wrong.
    #[track_caller]
    pub fn finish(self) -> io::Result<()> {
        self.await_a_pass();
        self.stop.store(true, SeqCst);
        self.thread.join().expect("all bytes are right")
    }
}
