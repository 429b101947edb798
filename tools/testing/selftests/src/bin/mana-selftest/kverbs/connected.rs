// SPDX-License-Identifier: GPL-2.0

//! What only RC has: its operations, fast registration and fences.

use super::*;
use selftests::harness::Outcome;
use selftests::kverbs::{BUFFER_SIZE, IB_WC_REG_MR, Region};
use selftests::machine::{Adapter, PEER_ADDRESS};
use selftests::verbs::{ALL_ACCESS, Endpoint, Path, Work};
use selftests::{Errno, machine::ADDRESS, pattern, test, wait_for};

pub const TESTS: &[Test] = &[
    test!(each_operation_moves_its_bytes_at_each_size),
    test!(a_registration_maps_exactly_its_pages),
    test!(a_region_is_not_mapped_again_while_the_device_may_read_it),
    test!(a_key_can_be_invalidated_from_either_end_and_used_again),
    test!(fences_order_reads_transfers_and_key_operations),
    test!(a_key_operation_ends_though_only_signalled_sends_are_acknowledged),
    test!(mixed_work_completes_in_order_across_the_psn_wrap),
    test!(a_kernel_qp_and_a_libmana_qp_understand_each_other),
];

const WHOLE: Pieces = Pieces::at(0, BUFFER_SIZE as u32);
const PAGE_BYTES: u32 = PAGE as u32;

/// Posts one request, and returns its completion, which must be a success.
#[track_caller]
fn complete(qp: &Qp, request: Request) -> Completion {
    qp.send(&[request.id(9)]).expect("the request is posted");
    let done = qp.send_cq.next();
    assert_eq!(ends(&[done]), succeeded([9]), "{request:x?}");
    done
}

/// The bytes of `pieces`, one after the other.
fn gather(qp: &Qp, pieces: Pieces) -> Vec<u8> {
    let piece = |n| {
        qp.domain
            .read(pieces.offset + n * pieces.stride, pieces.length)
    };
    (0..pieces.count).flat_map(piece).collect()
}

fn past(remote: Remote, bytes: u32) -> Remote {
    let address = remote.address + u64::from(bytes);
    Remote { address, ..remote }
}

fn each_operation_moves_its_bytes_at_each_size() -> Outcome {
    const IMMEDIATE: u32 = 0x0102_0304;
    let Link { qp, peer } = &Link::shaped(Shape {
        sges: 15,
        ..Shape::rc()
    })?;
    let remote = past(expose(peer, WHOLE, ALL_ACCESS)?, 3);
    let noise = pattern(2, 200_000);
    let mut fresh = (0..).map(|n| &noise[n * 101..]);
    // No pieces, then either side of the MTU, then as many pieces as a read can have.
    for (length, count) in [(0, 0), (1, 1), (1024, 1), (1025, 1), (70_001, 2), (333, 15)] {
        let near = Pieces::at(5, length).repeated(count, length + 7);
        let (total, span) = (length * count, ((length + 7) * count + 5) as usize);
        let far = Pieces::at(3, total);
        let (send, write) = (Request::message(near), Request::write(near, remote));
        for (request, opcode, received) in [
            (send, IBV_WC_SEND, Some((IBV_WC_RECV, 0, 0))),
            (
                send.with_immediate(IMMEDIATE),
                IBV_WC_SEND,
                Some((IBV_WC_RECV, IBV_WC_WITH_IMM, IMMEDIATE)),
            ),
            (write, IBV_WC_RDMA_WRITE, None),
            (
                write.with_immediate(IMMEDIATE),
                IBV_WC_RDMA_WRITE,
                Some((IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, IMMEDIATE)),
            ),
            (Request::read(near, remote), IBV_WC_RDMA_READ, None),
        ] {
            let source = if opcode == IBV_WC_RDMA_READ { peer } else { qp };
            let bytes = fresh.next().expect("there is no end");
            source.domain.write(0, &bytes[..span]);
            let expected = gather(
                source,
                if opcode == IBV_WC_RDMA_READ {
                    far
                } else {
                    near
                },
            );
            if received.is_some() {
                peer.receive(&[Request::message(far)])?;
            }
            let done = complete(qp, request);
            assert_eq!(done.opcode, opcode);
            assert!(opcode != IBV_WC_RDMA_READ || done.length == total);
            if let Some(extras) = received {
                let got = peer.receive_cq.next();
                assert_eq!((got.status, got.length), (IBV_WC_SUCCESS, total));
                assert_eq!((got.opcode, got.flags, got.extra), extras);
            }
            let both = [gather(qp, near), gather(peer, far)];
            assert!(both.iter().all(|it| *it == expected), "{request:x?}");
        }
    }
    // NFS would parse as many bytes as the completion says, whatever its opcode.
    peer.receive(&[Request::message(Pieces::at(3, 8))])?;
    complete(
        qp,
        Request::write(Pieces::at(5, 100), remote).with_immediate(IMMEDIATE),
    );
    assert_eq!(peer.receive_cq.next().length, 8);
    assert_idle(peer);
    Ok(())
}

fn a_registration_maps_exactly_its_pages() -> Outcome {
    let Link { qp, peer } = &Link::new(IBV_QPT_RC)?;
    let most = peer.domain.max_fast_pages;
    assert_eq!(most, 504);
    assert_eq!(peer.alloc_mr(most + 1).err(), Some(Errno::EINVAL));
    peer.domain.write(0, &pattern(3, BUFFER_SIZE));

    let page = Pieces::at(PAGE_BYTES, PAGE_BYTES);
    for (room, pieces, page_size, mapped) in [
        (1, Pieces::at(4000, 96), PAGE, 1),
        (2, Pieces::at(4095, 2), PAGE, 1),
        // Either side of the 8 entries that fill a block of the list.
        (8, page.repeated(8, 3 * PAGE_BYTES), PAGE, 8),
        (9, page.repeated(9, 3 * PAGE_BYTES), PAGE, 9),
        (4, page.repeated(9, 3 * PAGE_BYTES), PAGE, 4),
        (most, page.repeated(most, 0), PAGE, most),
        (3, Pieces::at(0x1_0123, 0x2_0000), 0x1_0000, 1),
    ] {
        let region = peer.alloc_mr(room)?;
        let mapping = peer.map(region, pieces, page_size)?;
        let expected = gather(peer, pieces.repeated(mapped, pieces.stride));
        assert_eq!(
            (mapping.pieces, mapping.length),
            (mapped.into(), expected.len() as u64)
        );
        let done = complete(peer, Request::register(region, IBV_ACCESS_REMOTE_READ));
        assert_eq!(done.opcode, IB_WC_REG_MR);

        let tail = &expected[expected.len().saturating_sub(0x2_0000)..];
        let (address, key) = (
            mapping.address + mapping.length - tail.len() as u64,
            region.key,
        );
        let landing = Pieces::at(0, tail.len() as u32);
        complete(qp, Request::read(landing, Remote { address, key }));
        assert!(gather(qp, landing) == tail, "{pieces:?}");
        for outside in [mapping.address - 1, mapping.address + mapping.length] {
            assert!(peer.domain.adapter.sim.read(key, outside, 1).is_err());
        }
    }
    Ok(())
}

fn a_region_is_not_mapped_again_while_the_device_may_read_it() -> Outcome {
    let link = Link::new(IBV_QPT_RC)?;
    let (qp, sim) = (&link.qp, Adapter::first().sim);
    let regions = [qp.alloc_mr(1)?, qp.alloc_mr(1)?, qp.alloc_mr(1)?];
    let map_all = || regions.map(|region| qp.map(region, SHORT, PAGE).err());
    let [first, second, third] = regions.map(|region| Request::register(region, ALL_ACCESS));
    let busy = Some(Errno::EBUSY);
    assert_eq!(map_all(), [None; 3]);

    sim.hold(true)?;
    qp.send(&[first.signalled(false), second])?;
    assert_eq!(map_all(), [busy, busy, None]);
    qp.send(&[third.signalled(false)])?;
    sim.hold(false)?;
    assert_eq!(ends(&qp.send_cq.wait(1)), succeeded([0]));
    assert_eq!(map_all(), [None, None, busy]);

    link.restart()?;
    assert_eq!(map_all(), [None; 3]);
    // What completed before the reset does not vouch for what is posted after it.
    qp.send(&[Request::invalidate(regions[0].key), first])?;
    assert_eq!(map_all(), [busy, None, None]);
    assert_eq!(ends(&qp.send_cq.wait(2)), succeeded([0; 2]));
    assert_eq!(map_all(), [None; 3]);
    Ok(())
}

fn a_key_can_be_invalidated_from_either_end_and_used_again() -> Outcome {
    let Link { qp, peer } = &Link::new(IBV_QPT_RC)?;
    let mut region = peer.alloc_mr(1)?;
    let valid = |key, address| peer.domain.adapter.sim.read(key, address, 1).is_ok();
    for round in 0..4 {
        let stale = region.key;
        region.key = (stale & !0xff) | (stale.wrapping_add(1) & 0xff);
        let (key, place) = (region.key, Pieces::at(round * PAGE_BYTES, 8));
        let address = peer.map(region, place, PAGE)?.address;
        complete(peer, Request::register(region, ALL_ACCESS));
        assert!(valid(key, address) && !valid(stale, address));
        qp.domain.write(0, &pattern(round, 8));
        complete(qp, Request::write(SHORT, Remote { address, key }));
        assert_eq!(gather(peer, place), pattern(round, 8));

        if round % 2 == 0 {
            assert_eq!(
                complete(peer, Request::invalidate(key)).opcode,
                IBV_WC_LOCAL_INV
            );
        } else {
            peer.receive(&[Request::message(INBOX)])?;
            complete(qp, Request::message(SHORT).invalidating(key));
            let got = peer.receive_cq.next();
            // This is `IB_WC_WITH_INVALIDATE`, which libibverbs numbers differently.
            assert_eq!(
                (got.status, got.flags, got.extra),
                (IBV_WC_SUCCESS, 1 << 2, key)
            );
        }
        assert!(!valid(key, address));
    }
    Ok(())
}

/// Has `request` reach its buffer through `region`.
fn through(region: Region, request: Request) -> Request {
    Request {
        local_key: region.key,
        ..request
    }
}

fn fences_order_reads_transfers_and_key_operations() -> Outcome {
    let Link { qp, peer } = &Link::new(IBV_QPT_RC)?;
    let (remote, region) = (expose(peer, SHORT, ALL_ACCESS)?, qp.alloc_mr(1)?);
    qp.map(region, SHORT, PAGE)?;
    for fenced in [true, false] {
        peer.domain.write(0, b"returned");
        qp.domain.write(0, b"too soon");
        let invalidate = Request::invalidate(region.key).id(3);
        qp.send(&[
            Request::register(region, ALL_ACCESS).id(0),
            through(region, Request::read(SHORT, remote)).id(1),
            through(region, Request::message(SHORT)).id(2).fenced(),
            if fenced {
                invalidate.fenced()
            } else {
                invalidate
            },
        ])?;
        if fenced {
            // The send waits for a receive, and the invalidation for the send.
            assert_eq!(ends(&qp.send_cq.wait(2)), succeeded(0..2));
            assert_idle(qp);
            peer.receive(&[Request::message(INBOX)])?;
            assert_eq!(ends(&qp.send_cq.wait(2)), succeeded(2..4));
            assert_eq!(peer.domain.read(INBOX.offset, 8), b"returned");
        } else {
            // The model lets a key operation overtake, which shows that the fence did the work.
            let statuses = qp.send_cq.wait(2).into_iter().map(|done| done.status);
            assert!(statuses.eq([IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR]));
        }
    }
    Ok(())
}

fn mixed_work_completes_in_order_across_the_psn_wrap() -> Outcome {
    let link = Link::new(IBV_QPT_RC)?;
    let Link { qp, peer } = &link;
    let (remote, region) = (expose(peer, WHOLE, ALL_ACCESS)?, qp.alloc_mr(1)?);
    qp.map(region, SHORT, PAGE)?;
    let mut registered = false;
    for seed in 0..12 {
        // A QP starts fewer than 80 PSNs before the wrap, so each round crosses it.
        link.restart()?;
        let (mut chain, mut psns) = (Vec::new(), 0);
        for (id, dice) in (0..).zip(pattern(seed, 60 * 4).chunks(4)) {
            let pieces = Pieces::at(0, u32::from(dice[1]) * 32);
            let request = match dice[0] % 4 {
                0 | 1 => Request::write(pieces, remote),
                2 => Request::read(pieces, remote),
                _ if registered => Request::invalidate(region.key),
                _ => Request::register(region, ALL_ACCESS),
            };
            registered ^= dice[0] % 4 == 3;
            psns += request.pieces.length.div_ceil(1024);
            let request = request.id(id).signalled(dice[2] % 3 == 0 || id == 59);
            chain.push(if dice[3] % 5 == 0 {
                request.fenced()
            } else {
                request
            });
        }
        assert!(Path::first_psn(qp.number) + psns > 1 << 24);
        for part in chain.chunks(1 + seed as usize * 5) {
            qp.send(part)?;
        }
        let signalled = chain.iter().filter(|it| it.flags & IBV_SEND_SIGNALED != 0);
        let due = succeeded(signalled.map(|it| it.id));
        let done = qp.send_cq.wait_in_steps(due.len(), 1 + seed as usize % 4);
        assert_eq!(ends(&done), due, "seed {seed}");
        assert_idle(qp);
    }
    Ok(())
}

fn a_kernel_qp_and_a_libmana_qp_understand_each_other() -> Outcome {
    const LENGTH: u32 = 30_000;
    let (near, far) = (Domain::first()?, Domain::second()?);
    let qp = near.create_qp(Shape::rc())?;
    let user = Endpoint::new(&Adapter::second(), 1, PEER_ADDRESS, 8 * PAGE)?;
    let context = selftests::verbs::Context::open(&Adapter::first().rdma_device())?;
    let gid = wait_for("the address's GID", || context.gid(1, ADDRESS));
    user.qp.connect(&Path::new(&user.gid, &gid, qp.number))?;
    qp.start(near.route_to(&far), user.qp.qp_num)?;

    let (ours, theirs) = (Pieces::at(0, LENGTH), [user.sge(0, LENGTH as usize)]);
    let exposed = expose(&qp, ours, ALL_ACCESS)?;
    let mut seeds = 0..;
    let mut moves = |from_kernel: bool, transfer: &dyn Fn() -> Outcome| -> Outcome {
        let bytes = pattern(seeds.next().expect("there is no end"), LENGTH as usize);
        match from_kernel {
            true => near.write(0, &bytes),
            false => user.buffer.write(0, &bytes),
        }
        transfer()?;
        assert!(gather(&qp, ours) == bytes && user.buffer.read(0, bytes.len()) == bytes);
        Ok(())
    };
    let by_kernel = |request| -> Outcome {
        complete(&qp, request);
        Ok(())
    };
    let by_user = |work| -> Outcome {
        assert_eq!(user.complete(work, &theirs), IBV_WC_SUCCESS);
        Ok(())
    };

    moves(true, &|| {
        user.qp.post_recv(0, &theirs)?;
        by_kernel(Request::message(ours).with_immediate(0x0a0b_0c0d))?;
        let got = user.cq.wait();
        assert_eq!((got.byte_len, got.immediate()), (LENGTH, Some(0x0a0b_0c0d)));
        Ok(())
    })?;
    moves(false, &|| {
        qp.receive(&[Request::message(ours)])?;
        by_user(Work::Send(Some(0x0102_0304)))?;
        let got = qp.receive_cq.next();
        assert_eq!((got.length, got.extra), (LENGTH, 0x0102_0304));
        Ok(())
    })?;
    moves(true, &|| by_kernel(Request::write(ours, user.remote())))?;
    moves(false, &|| by_kernel(Request::read(ours, user.remote())))?;
    moves(false, &|| by_user(Work::Write(exposed, None)))?;
    moves(true, &|| by_user(Work::Read(exposed)))
}

fn a_key_operation_ends_though_only_signalled_sends_are_acknowledged() -> Outcome {
    let link = Link::new(IBV_QPT_RC)?;
    let (Link { qp, peer }, sim) = (&link, link.qp.domain.adapter.sim);
    sim.set("acks_unsignalled", 0)?;
    let key = expose(qp, SHORT, ALL_ACCESS)?.key;
    peer.receive(&[Request::message(INBOX)])?;
    sim.hold(true)?;
    let send = link.message(SHORT).signalled(false);
    qp.send(&[send.id(1), Request::invalidate(key).id(2)])?;
    qp.device_view();
    // Its completion would tell the consumer that the send's buffer is free.
    assert_idle(qp);
    sim.hold(false)?;
    assert_eq!(ends(&qp.send_cq.wait(1)), succeeded([2]));
    assert_idle(qp);
    Ok(())
}
