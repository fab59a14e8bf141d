from napari_voxelwise.cli import main

raise SystemExit(main())
