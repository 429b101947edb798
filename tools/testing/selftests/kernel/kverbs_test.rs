// SPDX-License-Identifier: GPL-2.0

//! Lets the tests and the benchmark call the kernel's verbs, through `/dev/kverbs_test`.

#![forbid(unsafe_code)]

mod commands;

use commands::*;
use consumer::{records, Chain, Cq, Domain, Observer, Qp};
use kernel::{
    cpu::CpuId,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex, MutexGuard},
    uaccess::UserSlice,
    InPlaceModule,
};
use records::{Request, BATCH};
use zerocopy::Immutable;

module! {
    type: TestModule,
    name: "kverbs_test",
    description: "Kernel verbs for the tests of mana_rs",
    license: "GPL",
}

#[pin_data]
struct TestModule {
    #[pin]
    _device: MiscDeviceRegistration<Session>,
}

impl InPlaceModule for TestModule {
    fn init(_: &'static ThisModule) -> impl PinInit<Self, Error> {
        let name = c"kverbs_test";
        try_pin_init!(Self {
            _device <- MiscDeviceRegistration::register(MiscDeviceOptions { name }),
        })
    }
}

#[derive(Clone)]
enum Object {
    Cq(Arc<Cq>),
    Qp(Arc<Qp>),
    Destroyed,
}

/// One CPU's room for a post or a poll.
struct Scratch {
    requests: KVVec<Request>,
    chain: Chain,
}

/// An open file. No lock of it is held during a verb, but for that of the CPU's own scratch.
#[pin_data]
struct Session {
    #[pin]
    domain: Mutex<Option<Arc<Domain>>>,
    #[pin]
    objects: Mutex<KVec<(Object, Arc<Observer>)>>,
    scratches: KVec<Pin<KBox<Mutex<Scratch>>>>,
}

fn user(address: u64, length: usize) -> UserSlice {
    UserSlice::new(UserPtr::from_addr(address as usize), length)
}

/// Runs `body` on the command at `argument`, and writes it back.
fn serve<C: Default + FromBytes + IntoBytes + Immutable>(
    argument: usize,
    body: impl FnOnce(&mut C) -> Result,
) -> Result {
    let (mut reader, mut writer) = user(argument as u64, size_of::<C>()).reader_writer();
    let mut command = C::default();
    reader.read_slice(command.as_mut_bytes())?;
    body(&mut command)?;
    writer.write_slice(command.as_bytes())
}

impl Session {
    fn domain(&self) -> Result<Arc<Domain>> {
        self.domain.lock().clone().ok_or(ENODEV)
    }

    fn scratch(&self) -> MutexGuard<'_, Scratch> {
        self.scratches[CpuId::current().as_u32() as usize].lock()
    }

    fn add(&self, object: Object, observer: &Arc<Observer>) -> Result<u32> {
        let mut objects = self.objects.lock();
        let index = objects.len().try_into()?;
        objects.push((object, observer.clone()), GFP_KERNEL)?;
        Ok(index)
    }

    fn find(&self, index: u32) -> Result<(Object, Arc<Observer>)> {
        let objects = self.objects.lock();
        objects.get(index as usize).cloned().ok_or(ENOENT)
    }

    fn cq(&self, index: u32) -> Result<Arc<Cq>> {
        match self.find(index)?.0 {
            Object::Cq(cq) => Ok(cq),
            _ => Err(ENOENT),
        }
    }

    fn qp(&self, index: u32) -> Result<Arc<Qp>> {
        match self.find(index)?.0 {
            Object::Qp(qp) => Ok(qp),
            _ => Err(ENOENT),
        }
    }

    fn open_domain(&self, command: &mut Open) -> Result {
        let domain = Domain::new(command.address)?;
        command.max_fast_pages = domain.max_fast_pages();
        *self.domain.lock() = Some(domain);
        Ok(())
    }

    fn create_cq(&self, command: &mut CreateCq) -> Result {
        let context = Some(command.poll_context).filter(|&context| context != POLLED_BY_HAND);
        let cq = Cq::new(&self.domain()?, command.entries, command.vector, context)?;
        command.cq = self.add(Object::Cq(cq.clone()), cq.observer())?;
        Ok(())
    }

    fn create_qp(&self, command: &mut CreateQp) -> Result {
        let (send_cq, receive_cq) = (self.cq(command.send_cq)?, self.cq(command.receive_cq)?);
        let qp = Qp::new(&send_cq, &receive_cq, &command.shape)?;
        command.number = qp.number();
        command.qp = self.add(Object::Qp(qp.clone()), qp.observer())?;
        Ok(())
    }

    /// A CQ goes once its QPs have, too.
    fn destroy(&self, command: &mut Destroy) -> Result {
        let (object, observer) = self.find(command.object)?;
        self.objects.lock()[command.object as usize].0 = Object::Destroyed;
        command.before = observer.calls();
        drop(object);
        command.after = observer.calls();
        Ok(())
    }

    fn post(&self, command: &mut Post) -> Result {
        let qp = self.qp(command.qp)?;
        let Scratch { requests, chain } = &mut *self.scratch();
        let requests = requests.get_mut(..command.count as usize).ok_or(E2BIG)?;
        let bytes = requests.as_mut_bytes();
        user(command.requests, bytes.len())
            .reader()
            .read_slice(bytes)?;
        command.posted = match command.receive {
            0 => qp.post_send(chain, requests)?,
            _ => qp.post_recv(chain, requests)?,
        };
        Ok(())
    }

    fn poll(&self, command: &mut Poll) -> Result {
        let cq = self.cq(command.cq)?;
        let chain = &mut self.scratch().chain;
        let (found, nanoseconds) = cq.poll(chain, command.room, command.times)?;
        (command.count, command.nanoseconds) = (found.len().try_into()?, nanoseconds);
        let bytes = found.as_bytes();
        user(command.completions, bytes.len())
            .writer()
            .write_slice(bytes)
    }
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = Pin<KBox<Self>>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        let mut scratches = KVec::new();
        for _ in 0..kernel::cpu::nr_cpu_ids() {
            let scratch = Scratch {
                requests: KVVec::from_elem(Request::default(), BATCH, GFP_KERNEL)?,
                chain: Chain::new()?,
            };
            scratches.push(KBox::pin_init(new_mutex!(scratch), GFP_KERNEL)?, GFP_KERNEL)?;
        }
        let session = pin_init!(Self {
            domain <- new_mutex!(None),
            objects <- new_mutex!(KVec::new()),
            scratches,
        });
        KBox::pin_init(session, GFP_KERNEL)
    }

    fn ioctl(this: Pin<&Self>, _: &File, number: u32, at: usize) -> Result<isize> {
        match number {
            Open::NUMBER => serve(at, |open| this.open_domain(open)),
            Transfer::NUMBER => serve(at, |it: &mut Transfer| {
                let user = UserPtr::from_addr(it.user as usize);
                this.domain()?
                    .copy(it.offset, it.length, user, it.fill != 0)
            }),
            CreateCq::NUMBER => serve(at, |create| this.create_cq(create)),
            CreateQp::NUMBER => serve(at, |create| this.create_qp(create)),
            Destroy::NUMBER => serve(at, |destroy| this.destroy(destroy)),
            Observe::NUMBER => serve(at, |it: &mut Observe| {
                it.calls = this.find(it.object)?.1.calls();
                Ok(())
            }),
            Stall::NUMBER => serve(at, |it: &mut Stall| {
                this.find(it.object)?.1.stall(it.milliseconds);
                Ok(())
            }),
            Modify::NUMBER => serve(at, |it: &mut Modify| this.qp(it.qp)?.modify(&it.change)),
            Query::NUMBER => serve(at, |it: &mut Query| {
                it.state = this.qp(it.qp)?.state()?;
                Ok(())
            }),
            Drain::NUMBER => serve(at, |it: &mut Drain| this.qp(it.qp)?.drain()),
            AddRegion::NUMBER => serve(at, |it: &mut AddRegion| {
                (it.region, it.key) = this.qp(it.qp)?.add_region(it.pages)?;
                Ok(())
            }),
            Map::NUMBER => serve(at, |it: &mut Map| {
                let page_size = it.page_size.try_into()?;
                it.mapping = this.qp(it.qp)?.map(it.region, it.pieces, page_size)?;
                Ok(())
            }),
            Post::NUMBER => serve(at, |post| this.post(post)),
            Poll::NUMBER => serve(at, |poll| this.poll(poll)),
            Arm::NUMBER => serve(at, |it: &mut Arm| {
                it.missed = this.cq(it.cq)?.arm()?.into();
                Ok(())
            }),
            _ => Err(ENOTTY),
        }
        .map(|()| 0)
    }
}
