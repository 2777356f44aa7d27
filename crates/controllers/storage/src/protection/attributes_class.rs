//! Keeps a VolumeAttributesClass while a claim or a volume names it, as `pkg/controller/volume/vacprotection` does.

use std::sync::Arc;

use controller::{Context, Controller, Index, ObjectKey, Query, Queue, Requeue, Result, Store, SyncContext, Watch};
use model::{
    Meta, Name, Parts, Text, json_record,
    storage::{Claim, PersistentVolume},
};
use serde_json::Value;

use super::has_work;
use crate::{
    details,
    object::{Object, key, list_live, resource_version, set_finalizer},
};

const FINALIZER: &str = "kubernetes.io/vac-protection";
const WORKERS: usize = 1;

#[derive(Debug, PartialEq)]
struct AttributesClass {
    meta: Meta,
    resource_version: Name,
}

json_record!(AttributesClass, "storage.k8s.io", "volumeattributesclasses");

impl AttributesClass {
    fn new(meta: Meta, class: Value) -> Self {
        Self { meta, resource_version: resource_version(&class) }
    }
}

impl Object for AttributesClass {
    const TYPE: [&'static str; 2] = ["storage.k8s.io/v1", "VolumeAttributesClass"];

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

trait NamesClasses {
    fn classes(&self) -> Vec<Text>;
}

impl NamesClasses for Claim {
    fn classes(&self) -> Vec<Text> {
        let status = details::of_claim(self).map(|it| [&it.current_attributes_class, &it.target_attributes_class]);
        let all = status.into_iter().flatten().flatten().chain([&self.attributes_class]);
        all.filter(|class| !class.is_empty()).cloned().collect()
    }
}

impl NamesClasses for PersistentVolume {
    fn classes(&self) -> Vec<Text> {
        Some(&self.attributes_class).filter(|class| !class.is_empty()).cloned().into_iter().collect()
    }
}

struct ClassProtection {
    classes: Store<AttributesClass>,
    claims: Index<Text, Claim>,
    volumes: Index<Text, PersistentVolume>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        // Servers before 1.34 do not have the kind.
        let classes = Watch::of(Query::of::<AttributesClass>().optional(), Parts::NONE).enqueuing_changes();
        let claims = Watch::<_, Claim>::new(Claim::parts()).on_change(ClassProtection::user_changed);
        let volumes = Watch::<_, PersistentVolume>::new(Parts::NONE).on_change(ClassProtection::user_changed);
        ClassProtection {
            classes: watches.add(classes),
            claims: watches.add(claims).index(Claim::classes),
            volumes: watches.add(volumes).index(PersistentVolume::classes),
        }
    })
}

impl ClassProtection {
    fn user_changed<R: NamesClasses>(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<R>>,
        _: Option<&Arc<R>>,
    ) {
        old.into_iter().flat_map(|it| it.classes()).for_each(|class| queue.add(key(&Text::default(), &class)));
    }
}

impl Controller for ClassProtection {
    type Key = ObjectKey;

    const NAME: &'static str = "volumeattributesclass-protection";
    const QUEUE: &'static str = "vacprotection";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.classes.all().iter().for_each(|class| queue.add(&class.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let class = cx.state(|state| state.classes.get("", &key.name));
        let Some(class) = class.filter(|it| has_work(&it.meta, FINALIZER)) else { return Ok(Requeue::OnChange) };
        if class.meta.deleting {
            let name = Text::from(key.name.as_str());
            if cx.state(|state| state.claims.count(&name) + state.volumes.count(&name)) > 0 {
                return Ok(Requeue::OnChange);
            }
            // The other watches may be behind that of classes.
            let mut is_used = false;
            list_live(cx, "", Claim::parts(), |it: Claim| is_used |= it.classes().contains(&name)).await?;
            list_live(cx, "", Parts::NONE, |it: PersistentVolume| is_used |= it.attributes_class == name).await?;
            if is_used {
                return Ok(Requeue::SOON);
            }
        }
        set_finalizer(cx, &*class, FINALIZER, !class.meta.deleting).await.map(|_| Requeue::OnChange)
    }
}
