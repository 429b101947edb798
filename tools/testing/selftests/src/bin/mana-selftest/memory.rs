// SPDX-License-Identifier: GPL-2.0

//! Memory regions of every kind: the device reads and writes exactly the right bytes.

use crate::fixtures::{ADAPTER, Session, dmabuf, names, values};
use selftests::harness::{Outcome, Test};
use selftests::uverbs;
use selftests::verbs::{ALL_ACCESS, Endpoint, Mr, Pd, Remote, Work};
use selftests::{HUGE_PAGE, PAGE, Pages, pattern, sys::*, system_page, test};
use std::{ops::Range, os::fd::AsFd};

pub const TESTS: &[Test] = &[
    test!(regions_either_side_of_each_message_limit).also_with_c(),
    test!(regions_that_start_and_end_anywhere).also_with_c(),
    test!(regions_whose_iova_is_not_their_address).also_with_c(),
    test!(zero_based_regions).also_with_c(),
    test!(huge_pages_are_used_where_the_iova_allows).also_with_c(),
    test!(dmabuf_regions).also_with_c(),
    test!(device_memory_holds_data).also_with_c(),
    test!(optional_access_flags_are_ignored),
    test!(windows_of_both_types),
    test!(a_short_pd_number),
];

/// How many pages fit in a region's first message of 4 KiB, and in each later one.
const FIRST_MESSAGE: usize = 504;
const LATER_MESSAGE: usize = 505;

/// The port's `max_msg_sz`.
const LONGEST_TRANSFER: usize = 16 << 20;

/// Registers `range` of `pages` through `register`. A peer then reads and writes all of the region,
/// which starts at `iova`, and is refused one byte more. Returns the commands of the registration.
#[track_caller]
fn check_region(
    pages: &Pages,
    range: Range<usize>,
    iova: u64,
    register: impl FnOnce(&Pd) -> nix::Result<Mr>,
) -> Outcome<Vec<manasim::Traced>> {
    let length = range.len();
    let (peer, owner) = Endpoint::pair(length + 1)?;
    let mut expected = pattern(1, pages.size());
    pages.write(0, &expected);
    let (mr, commands) = ADAPTER.trace(|| register(&owner.pd));
    let (mr, what) = (mr?, format!("{range:x?} at {iova:#x}"));

    // The status of the first message that fails, in moving the first `length` bytes.
    let transfer = |work: fn(Remote) -> Work, length: usize| {
        let mut statuses = (0..length).step_by(LONGEST_TRANSFER).map(|offset| {
            let piece = peer.sge(offset, LONGEST_TRANSFER.min(length - offset));
            peer.complete(work(mr.remote(iova + offset as u64)), &[piece])
        });
        statuses.find(|&status| status != IBV_WC_SUCCESS)
    };
    assert_eq!(transfer(Work::Read, length), None, "{what}");
    assert!(
        peer.buffer.read(0, length) == expected[range.clone()],
        "reading {what}"
    );

    expected[range.clone()].copy_from_slice(&pattern(2, length));
    peer.buffer.write(0, &expected[range]);
    let write = |remote| Work::Write(remote, None);
    assert_eq!(transfer(write, length), None, "{what}");
    assert_eq!(
        transfer(write, length + 1),
        Some(IBV_WC_REM_ACCESS_ERR),
        "{what}"
    );
    assert!(pages.read(0, pages.size()) == expected, "writing {what}");
    Ok(commands)
}

#[track_caller]
fn check_user_region(
    pages: &Pages,
    range: Range<usize>,
    iova: u64,
) -> Outcome<Vec<manasim::Traced>> {
    check_region(pages, range.clone(), iova, |pd| {
        pd.reg_mr_at(pages, range, iova, ALL_ACCESS)
    })
}

fn regions_either_side_of_each_message_limit() -> Outcome {
    let page = system_page();
    for (messages, limit) in [(1, FIRST_MESSAGE), (2, FIRST_MESSAGE + LATER_MESSAGE)] {
        for (count, messages) in [
            (limit - 1, messages),
            (limit, messages),
            (limit + 1, messages + 1),
        ] {
            let pages = Pages::scattered(count * page);
            let commands = check_user_region(&pages, 0..pages.size(), pages.address())?;
            let more = vec!["dma_region_add_pages"; messages - 1];
            let expected = [&["create_dma_region"], &more[..], &["create_mr"]].concat();
            assert_eq!(names(&commands), expected, "for {count} pages");
        }
    }
    Ok(())
}

fn regions_that_start_and_end_anywhere() -> Outcome {
    let page = system_page();
    let pages = Pages::scattered(6 * page);
    for range in [
        1..2,
        page - 1..page + 1,
        7..page,
        page..2 * page + 1,
        123..5 * page + 45,
    ] {
        check_user_region(&pages, range.clone(), pages.address() + range.start as u64)?;
    }
    Ok(())
}

fn regions_whose_iova_is_not_their_address() -> Outcome {
    let page = system_page();
    let pages = Pages::scattered(6 * page);
    for base in [
        0,
        page,
        (1 << 32) - page,
        0x7654_3210_0000_0000,
        (16 * page).wrapping_neg(),
    ] {
        check_user_region(&pages, 100..5 * page, base as u64 + 100)?;
    }
    Ok(())
}

fn zero_based_regions() -> Outcome {
    let page = system_page();
    let pages = Pages::scattered(4 * page);
    for range in [0..3 * page, page + 8..3 * page + 9] {
        let (address, access) = (
            pages.address() + range.start as u64,
            ALL_ACCESS | IBV_ACCESS_ZERO_BASED,
        );
        check_region(&pages, range.clone(), 0, |pd| {
            pd.reg_mr_at(&pages, range, address, access)
        })?;
    }
    Ok(())
}

fn huge_pages_are_used_where_the_iova_allows() -> Outcome {
    let page = system_page();
    let pages = Pages::huge(2 * HUGE_PAGE);
    let range = 3 * page + 5..HUGE_PAGE + 7 * page;
    for page_size in [HUGE_PAGE, 16 * page, page] {
        let iova = (1 << 40) + (page_size + range.start) as u64;
        let commands = check_user_region(&pages, range.clone(), iova)?;
        let page_type = u64::from((page_size / PAGE).ilog2());
        // The two huge pages may happen to be neighbours, and make one of 4 MiB.
        assert_eq!(
            values(&commands, "create_dma_region", "page_type")[0].min(9),
            page_type
        );
    }
    Ok(())
}

fn dmabuf_regions() -> Outcome {
    let page = system_page();
    let (dmabuf, pages) = dmabuf(8 * page)?;
    for (range, iova) in [(0..8 * page, 0), (page + 16..5 * page + 3, 0x10_0010)] {
        let register = |pd: &Pd| pd.reg_dmabuf_mr(dmabuf.as_fd(), range.clone(), iova, ALL_ACCESS);
        check_region(&pages, range.clone(), iova, register)?;
    }
    Ok(())
}

fn device_memory_holds_data() -> Outcome {
    let (peer, owner) = Endpoint::pair(PAGE)?;
    let dm = owner.context.alloc_dm(PAGE)?;
    let whole = owner.pd.reg_dm_mr(&dm, 0..PAGE, ALL_ACCESS)?;
    let part = owner.pd.reg_dm_mr(&dm, 1024..1280, ALL_ACCESS)?;
    let data = pattern(3, PAGE);
    peer.buffer.write(0, &data);
    assert_eq!(
        peer.complete(Work::Write(whole.remote(0), None), &[peer.sge(0, PAGE)]),
        IBV_WC_SUCCESS
    );
    let read = Work::Read(part.remote(0));
    assert_eq!(peer.complete(read, &[peer.sge(0, 256)]), IBV_WC_SUCCESS);
    assert_eq!(peer.buffer.read(0, 256), data[1024..1280]);
    assert_eq!(
        peer.complete(read, &[peer.sge(0, 257)]),
        IBV_WC_REM_ACCESS_ERR
    );
    Ok(())
}

fn optional_access_flags_are_ignored() -> Outcome {
    let (Session { context, pd, .. }, pages) = (&Session::rdma()?, Pages::new(PAGE));
    let flags = |access| -> Outcome<_> {
        let (mr, commands) = ADAPTER.trace(|| context.reg_mr(pd, &pages, access));
        mr?;
        Ok(values(&commands, "create_mr", "access"))
    };
    assert_eq!(
        flags(ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING | (1 << 29))?,
        flags(ALL_ACCESS)?
    );
    assert_ne!(flags(IBV_ACCESS_LOCAL_WRITE)?, flags(ALL_ACCESS)?);
    Ok(())
}

fn windows_of_both_types() -> Outcome {
    let Session { context, pd, .. } = &Session::rdma()?;
    let (windows, commands) = ADAPTER.trace(|| [1, 2].map(|kind| context.alloc_mw(pd, kind)));
    let [one, two] = windows;
    let (one, two) = (one?, two?);
    assert_eq!(ADAPTER.ledger()["mw"], 2);
    assert_eq!(
        values(&commands, "create_mr", "rkey"),
        [one.core.rkey, two.core.rkey].map(u64::from)
    );
    let types = values(&commands, "create_mr", "mr_type");
    assert_ne!(types[0], types[1]);
    drop((one, two));
    assert_eq!(ADAPTER.ledger().get("mw"), None);
    Ok(())
}

fn a_short_pd_number() -> Outcome {
    let context = uverbs::Context::open_file(&ADAPTER.rdma_device())?;
    assert_eq!(
        context.get_context()?.1.comp_mask,
        u64::from(MANA_IB_UCNTX_ALLOC_PDN_SUPPORT)
    );
    let flags = [0, MANA_IB_PD_SHORT_PDN];
    let ([plain, short], commands) =
        ADAPTER.trace(|| flags.map(|flags| context.alloc_pd_with(flags)));
    let (plain, short) = (plain?.driver.pdn, short?.driver.pdn);
    assert_eq!(
        values(&commands, "create_pd", "pd_id"),
        [plain, short].map(u64::from)
    );
    assert_eq!(values(&commands, "create_pd", "flags"), [0, 4]);
    assert!(
        short < 1 << 16 && plain >= 1 << 16,
        "the model has a range for each kind"
    );
    Ok(())
}
