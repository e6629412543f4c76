//! Moves a thread to or from the caller's core, on Linux.
//!
//! The scheduler may leave a thread waiting for some milliseconds on one core while another is
//! idle. That is longer than many calls take.

use std::thread::JoinHandle;

#[derive(Clone, Copy)]
pub(crate) enum Destination {
    ThisCore,
    AnotherCore,
}

/// Restricts the thread for a moment, which moves it, and leaves it as free as before. If the system
/// refuses, it stays where it is. The thread must not end before this returns.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn move_thread(thread: &JoinHandle<()>, destination: Destination) {
    use std::os::unix::thread::JoinHandleExt;

    let size = size_of::<libc::cpu_set_t>();
    let thread = thread.as_pthread_t() as libc::pthread_t;
    // SAFETY: a set of CPUs is plain bits, and `current` is checked to be within it. The handle
    // keeps the thread's identifier valid.
    unsafe {
        let [mut allowed, mut chosen]: [libc::cpu_set_t; 2] = std::mem::zeroed();
        let current = libc::sched_getcpu();
        if !(0..libc::CPU_SETSIZE).contains(&current)
            || libc::pthread_getaffinity_np(thread, size, &mut allowed) != 0
        {
            return;
        }
        match destination {
            Destination::ThisCore => libc::CPU_SET(current as usize, &mut chosen),
            Destination::AnotherCore => {
                chosen = allowed;
                libc::CPU_CLR(current as usize, &mut chosen);
            }
        }
        if libc::pthread_setaffinity_np(thread, size, &chosen) == 0 {
            libc::pthread_setaffinity_np(thread, size, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn move_thread(_: &JoinHandle<()>, _: Destination) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    fn allowed_cores() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
    }

    #[test]
    fn a_moved_thread_and_its_parent_may_use_the_same_cores_as_before() {
        let before = allowed_cores();
        for destination in [Destination::ThisCore, Destination::AnotherCore] {
            let (moved, wait) = channel::<String>();
            let thread = std::thread::spawn(move || {
                let expected = wait.recv().unwrap();
                assert_eq!(allowed_cores(), expected);
            });
            move_thread(&thread, destination);
            moved.send(before.clone()).unwrap();
            thread.join().unwrap();
            assert_eq!(allowed_cores(), before);
        }
    }
}
