# The fields of the GCP provider's self-hosted builds. The built-in CRD keeps any field, so a class is held to this
# instead: one value of the wrong type would stop the provider from reading every class. admission.go has the other rules.
type: object
properties:
  spec:
    <<: &object {type: object, x-kubernetes-preserve-unknown-fields: true}
    properties:
      startupScript: &text {type: string}
      serviceAccount: *text
      subnetRangeName: *text
      subnetRangeNames: &words {type: array, items: *text}
      networkTags: *words
      labels: &texts {type: object, additionalProperties: *text}
      metadata: *texts
      autoGPUTaint: &flag {type: boolean}
      imageFamily: {type: string, enum: [ContainerOptimizedOS, Ubuntu]}
      confidentialInstanceType: {type: string, enum: [SEV, SEV_SNP, TDX]}
      gpuDriverVersion: {type: string, enum: [default, disabled, latest]}
      shieldedInstanceConfig:
        <<: *object
        properties: {enableIntegrityMonitoring: *flag, enableSecureBoot: *flag, enableVtpm: *flag}
      imageSelectorTerms:
        type: array
        items:
          <<: *object
          properties: {id: {type: string, maxLength: 160}, alias: *text, channel: *text, family: *text, version: *text}
      networkConfig:
        <<: *object
        properties:
          subnetwork: *text
          enablePrivateNodes: *flag
          additionalNetworkInterfaces:
            type: array
            maxItems: 7
            items:
              <<: *object
              required: [subnetwork]
              properties: {network: *text, subnetwork: {type: string, minLength: 1}}
      kubeletConfiguration:
        <<: *object
        properties:
          maxPods: &count {type: integer, format: int32, minimum: 0}
          podsPerCore: *count
          evictionMaxPodGracePeriod: *count
          imageGCHighThresholdPercent: &percent {type: integer, minimum: 0, maximum: 100}
          imageGCLowThresholdPercent: *percent
          clusterDNS: *words
          cpuCFSQuota: *flag
          kubeReserved: *texts
          systemReserved: *texts
          evictionHard: *texts
          evictionSoft: *texts
          evictionSoftGracePeriod: *texts
      disks:
        type: array
        items:
          <<: *object
          properties:
            boot: *flag
            category: *text
            sizeGiB: *count
            provisionedIOPS: &figure {type: integer, minimum: 0}
            provisionedThroughput: *figure
            kmsKeyName: {type: string, pattern: '^projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+(/cryptoKeyVersions/[^/]+)?$'}
            kmsKeyServiceAccount: {type: string, pattern: '^[^@]+@[^@]+\.gserviceaccount\.com$'}
            secondaryBootImage: *text
            secondaryBootMode: {type: string, enum: [CONTAINER_IMAGE_CACHE, MODE_UNSPECIFIED]}
