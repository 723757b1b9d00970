{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00001.r2.tar",
      "part-a00001-00000-of-00001.tar"
     ]
    }
   ]
  }
 ],
 "dataset_info": {
  "features": [
   {
    "name": "json",
    "struct": [
     {
      "name": "id",
      "dtype": "uint64"
     },
     {
      "name": "Score.raw",
      "dtype": "float64"
     },
     {
      "name": "text",
      "dtype": "string"
     },
     {
      "name": "price",
      "dtype": "string"
     },
     {
      "name": "when",
      "dtype": "string"
     },
     {
      "name": "day",
      "dtype": "string"
     },
     {
      "name": "lists",
      "list": {
       "list": {
        "dtype": "int64"
       }
      }
     },
     {
      "name": "point",
      "struct": [
       {
        "name": "x",
        "dtype": "bool"
       }
      ]
     },
     {
      "name": "tags",
      "list": {
       "struct": [
        {
         "name": "key",
         "dtype": "string"
        },
        {
         "name": "value",
         "dtype": "string"
        }
       ]
      }
     },
     {
      "name": "late",
      "dtype": "int64"
     }
    ]
   },
   {
    "name": "image.png",
    "dtype": "image"
   },
   {
    "name": "image.bin",
    "dtype": "binary"
   },
   {
    "name": "pixels.npy",
    "list": {
     "list": {
      "dtype": "float32"
     },
     "length": 2
    },
    "length": 2
   },
   {
    "name": "__key__",
    "dtype": "string"
   },
   {
    "name": "__url__",
    "dtype": "string"
   }
  ]
 }
}
