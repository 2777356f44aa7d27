//! A pod's volume as the API server sends it, in protobuf or JSON, with only the fields that a decision reads.

use serde::Deserialize;

/// Declares messages that decode from both encodings.
macro_rules! messages {
    ($($(#[$attribute:meta])* pub struct $name:ident $fields:tt)*) => {$(
        #[derive(Clone, PartialEq, Eq, Hash, prost::Message, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attribute])*
        pub struct $name $fields
    )*};
}

messages! {
    pub struct Volume {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(message, required, tag = "2")]
        #[serde(flatten)]
        pub source: Source,
    }

    /// At most one field is set. Most volumes set none of these, so each is boxed to keep the whole small.
    pub struct Source {
        #[prost(message, optional, boxed, tag = "3")]
        pub gce_persistent_disk: Option<Box<GcePd>>,
        #[prost(message, optional, boxed, tag = "4")]
        pub aws_elastic_block_store: Option<Box<AwsEbs>>,
        #[prost(message, optional, boxed, tag = "8")]
        pub iscsi: Option<Box<Iscsi>>,
        #[prost(message, optional, boxed, tag = "10")]
        pub persistent_volume_claim: Option<Box<ClaimSource>>,
        #[prost(message, optional, boxed, tag = "11")]
        pub rbd: Option<Box<Rbd>>,
        #[prost(message, optional, boxed, tag = "12")]
        pub flex_volume: Option<Box<DriverSource>>,
        #[prost(message, optional, boxed, tag = "13")]
        pub cinder: Option<Box<IdentifiedDisk>>,
        #[prost(message, optional, boxed, tag = "17")]
        pub fc: Option<Box<FibreChannel>>,
        #[prost(message, optional, boxed, tag = "18")]
        pub azure_file: Option<Box<AzureFile>>,
        #[prost(message, optional, boxed, tag = "20")]
        pub vsphere_volume: Option<Box<Vsphere>>,
        #[prost(message, optional, boxed, tag = "22")]
        pub azure_disk: Option<Box<AzureDisk>>,
        #[prost(message, optional, boxed, tag = "24")]
        pub portworx_volume: Option<Box<IdentifiedDisk>>,
        #[prost(message, optional, boxed, tag = "28")]
        pub csi: Option<Box<DriverSource>>,
        #[prost(message, optional, tag = "29")]
        pub ephemeral: Option<Ephemeral>,
        #[prost(message, optional, boxed, tag = "30")]
        pub image: Option<Box<ImageSource>>,
    }

    pub struct ImageSource {
        #[prost(string, tag = "1")]
        pub reference: String,
    }

    pub struct ClaimSource {
        #[prost(string, tag = "1")]
        pub claim_name: String,
    }

    /// The claim template concerns only the controller that creates the claim.
    #[derive(Copy)]
    pub struct Ephemeral {}

    /// An inline CSI volume or a FlexVolume.
    pub struct DriverSource {
        #[prost(string, tag = "1")]
        pub driver: String,
    }

    pub struct AwsEbs {
        #[prost(string, tag = "1")]
        #[serde(rename = "volumeID")]
        pub volume_id: String,
        #[prost(string, tag = "2")]
        pub fs_type: String,
        #[prost(int32, tag = "3")]
        pub partition: i32,
        #[prost(bool, tag = "4")]
        pub read_only: bool,
    }

    pub struct GcePd {
        #[prost(string, tag = "1")]
        pub pd_name: String,
        #[prost(string, tag = "2")]
        pub fs_type: String,
        #[prost(int32, tag = "3")]
        pub partition: i32,
        #[prost(bool, tag = "4")]
        pub read_only: bool,
    }

    pub struct AzureDisk {
        #[prost(string, tag = "2")]
        #[serde(rename = "diskURI")]
        pub disk_uri: String,
        #[prost(string, tag = "3")]
        pub caching_mode: String,
        #[prost(string, optional, tag = "4")]
        pub fs_type: Option<String>,
        #[prost(bool, tag = "5")]
        pub read_only: bool,
        #[prost(string, optional, tag = "6")]
        pub kind: Option<String>,
    }

    pub struct AzureFile {
        #[prost(string, tag = "1")]
        pub secret_name: String,
        #[prost(string, tag = "2")]
        pub share_name: String,
        #[prost(bool, tag = "3")]
        pub read_only: bool,
        /// Set only in a PersistentVolume.
        #[prost(string, optional, tag = "4")]
        pub secret_namespace: Option<String>,
    }

    /// A Cinder or Portworx volume.
    pub struct IdentifiedDisk {
        #[prost(string, tag = "1")]
        #[serde(rename = "volumeID")]
        pub volume_id: String,
        #[prost(string, tag = "2")]
        pub fs_type: String,
        #[prost(bool, tag = "3")]
        pub read_only: bool,
    }

    pub struct Vsphere {
        #[prost(string, tag = "1")]
        pub volume_path: String,
        #[prost(string, tag = "2")]
        pub fs_type: String,
        #[prost(string, tag = "3")]
        pub storage_policy_name: String,
    }

    pub struct Iscsi {
        #[prost(string, tag = "1")]
        pub target_portal: String,
        #[prost(string, tag = "2")]
        pub iqn: String,
        #[prost(int32, tag = "3")]
        pub lun: i32,
        #[prost(bool, tag = "6")]
        pub read_only: bool,
    }

    pub struct FibreChannel {
        #[prost(string, repeated, tag = "1")]
        #[serde(rename = "targetWWNs")]
        pub target_wwns: Vec<String>,
        #[prost(int32, optional, tag = "2")]
        pub lun: Option<i32>,
        #[prost(string, repeated, tag = "5")]
        pub wwids: Vec<String>,
    }

    pub struct Rbd {
        #[prost(string, repeated, tag = "1")]
        pub monitors: Vec<String>,
        #[prost(string, tag = "2")]
        pub image: String,
        #[prost(string, tag = "4")]
        pub pool: String,
        #[prost(bool, tag = "8")]
        pub read_only: bool,
    }
}
