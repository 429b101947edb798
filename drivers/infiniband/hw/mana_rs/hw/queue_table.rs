// SPDX-License-Identifier: GPL-2.0

//! Tables from the ids of queues to their owners, which interrupts can read.

use crate::wire::QueueId;
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use kernel_ext::xarray::IrqXArray;

/// Finds a `T` by the id of a queue.
#[pin_data]
pub(crate) struct QueueTable<T: 'static> {
    #[pin]
    queues: IrqXArray<Arc<T>>,
}

impl<T: 'static> QueueTable<T> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { queues <- IrqXArray::new() }), GFP_KERNEL)
    }

    /// Enters `target` for queue `id`. Fails with `EPROTO` if the device gave that id out twice.
    pub(crate) fn insert(
        self: ArcBorrow<'_, Self>,
        id: QueueId,
        target: &Arc<T>,
    ) -> Result<Entry<T>> {
        let id = id.get();
        match self.queues.insert(id, target.clone()) {
            Err(EBUSY) => Err(EPROTO),
            result => result.map(|()| Entry {
                table: self.into(),
                id,
            }),
        }
    }

    /// Returns a counted reference, so that no handler runs under the table's lock.
    pub(crate) fn find(&self, id: u32) -> Option<Arc<T>> {
        self.queues.lock().get(id).map(Arc::from)
    }

    /// Finds each target that is there from the start of the walk to its end.
    pub(super) fn all(&self) -> impl Iterator<Item = Arc<T>> + '_ {
        self.queues.indices().filter_map(|id| self.find(id))
    }
}

/// An entry of a [`QueueTable`]. Drop it before the device can reuse the id.
pub(crate) struct Entry<T: 'static> {
    table: Arc<QueueTable<T>>,
    id: u32,
}

impl<T: 'static> Drop for Entry<T> {
    fn drop(&mut self) {
        self.table.queues.remove(self.id);
    }
}

#[kunit_tests(mana_rs_queue_table)]
mod tests {
    use super::*;

    fn target(name: char) -> Result<Arc<char>> {
        Ok(Arc::new(name, GFP_KERNEL)?)
    }

    fn find(table: &QueueTable<char>, id: u32) -> Option<char> {
        table.find(id).map(|found| *found)
    }

    #[test]
    fn an_id_finds_its_own_target_only() -> Result {
        let table = QueueTable::new()?;
        let _a = table
            .as_arc_borrow()
            .insert(QueueId::new::<4>(), &target('a')?)?;
        let _b = table
            .as_arc_borrow()
            .insert(QueueId::new::<0xff_ffff>(), &target('b')?)?;
        let found = [0, 4, 5, 8, 0xff_ffff].map(|id| find(&table, id));
        assert_eq!(found, [None, Some('a'), None, None, Some('b')]);
        assert!(table.all().map(|found| *found).eq(['a', 'b']));
        Ok(())
    }

    #[test]
    fn an_id_has_one_owner_at_a_time() -> Result {
        let table = QueueTable::new()?;
        let first = table
            .as_arc_borrow()
            .insert(QueueId::new::<4>(), &target('a')?)?;
        assert_eq!(
            table
                .as_arc_borrow()
                .insert(QueueId::new::<4>(), &target('b')?)
                .err(),
            Some(EPROTO)
        );
        assert_eq!(find(&table, 4), Some('a'));
        drop(first);
        assert_eq!(find(&table, 4), None);
        let _second = table
            .as_arc_borrow()
            .insert(QueueId::new::<4>(), &target('b')?)?;
        assert_eq!(find(&table, 4), Some('b'));
        Ok(())
    }

    #[test]
    fn what_was_found_outlives_its_entry() -> Result {
        let table = QueueTable::new()?;
        let entry = table
            .as_arc_borrow()
            .insert(QueueId::new::<4>(), &target('a')?)?;
        let found = table.find(4).ok_or(ENOENT)?;
        drop(entry);
        assert_eq!(Arc::into_unique_or_drop(found).as_deref(), Some(&'a'));
        Ok(())
    }
}
